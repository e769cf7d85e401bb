package ring

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/twinring/twinring/internal/tier"
)

// Abilities are the optional features of a node.
type Abilities struct {
	// Meta commands tell how long an item has left, without which it cannot be copied.
	Meta bool `json:"meta"`
	// Stats means that `stats` describes the process that holds the items, so that its restart is noticed.
	Stats bool `json:"stats"`
	// Listing means that it lists its keys.
	Listing bool `json:"listing"`
	// Flush cannot be tried without emptying the node, so until one is sent it goes by the node's own account.
	Flush bool `json:"flush"`
	// CAS means that it gives tokens.
	CAS bool `json:"cas"`
}

// Stats returns the server's `stats` and, if it has them, its `stats settings`. It uses a
// connection of its own, and never counts against the node.
func (n *Node) Stats(ctx context.Context) (stats, settings map[string]string, err error) {
	c, err := n.pool.connect(ctx, optional(n.pool.refused.Load()))
	if err != nil {
		return nil, nil, err
	}
	if c.close(); c.refused&optStats != 0 {
		return nil, nil, errRefused
	}
	return c.stats, c.settings, nil
}

// askStats uses a pooled connection, and never counts against the node.
func (n *Node) askStats(ctx context.Context, request string) (stats map[string]string, err error) {
	if n.Identity().Proxy {
		return nil, errRefused
	}
	c, err := n.pool.await(ctx, maxConns)
	if err != nil {
		return nil, err
	}
	if err = c.ask(request); err == nil {
		stats, err = c.r.stats()
	}
	if err != nil {
		c.close()
		return nil, err
	}
	n.pool.put(c)
	return stats, nil
}

// Evicted returns how many items the node has evicted since its start.
func (n *Node) Evicted(ctx context.Context) (uint64, error) {
	stats, err := n.askStats(ctx, "stats\r\n")
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(stats["evictions"], 10, 64)
}

// Occupancy describes each of the node's slab classes that is not empty.
func (n *Node) Occupancy(ctx context.Context) (map[string]tier.Occupancy, error) {
	stats, err := n.askStats(ctx, "stats items\r\n")
	if err != nil {
		return nil, err
	}
	classes := make(map[string]tier.Occupancy)
	for name, text := range stats {
		if class, ok := strings.CutSuffix(name, ":number"); ok {
			items, _ := strconv.ParseUint(text, 10, 64)
			evicted, _ := strconv.ParseUint(stats[class+":evicted"], 10, 64)
			classes[class] = tier.Occupancy{Items: items, Evicted: evicted}
		}
	}
	return classes, nil
}

// Abilities tries each feature now. If the node's settings do not say whether it has CAS,
// that means storing an item of ours for a moment.
func (n *Node) Abilities(ctx context.Context) (Abilities, error) {
	c, err := n.pool.connect(ctx, 0)
	if err != nil {
		return Abilities{}, err
	}
	c.close()
	can := Abilities{Meta: c.identity.hasMeta, Stats: !c.identity.Proxy, CAS: c.settings["cas_enabled"] != "no"}
	can.Flush = (c.saysItFlushes() || n.pool.takesFlush.Load()) && !n.pool.refusesFlush.Load()
	if c.settings["cas_enabled"] == "" || c.identity.Proxy {
		probe := n.storeProbe()
		can.CAS = probe.Err != nil || probe.CasID != 0
	}
	err = n.list(ctx, 0, func(listed) bool { return false })
	if can.Listing = err == nil || errors.Is(err, errCrawlerBusy); can.Listing || errors.Is(err, ErrNoListing) {
		return can, nil
	}
	return can, err
}
