package main

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/batch"
)

const (
	sampleKeys = 10_000
	// fewItems is where a difference between the rings starts to mean something.
	fewItems = 100
)

func (d *diagnosis) checkNode(s server) {
	subject := s.label()
	if s.State == client.Down {
		d.problem("unreachable", subject, "It cannot be used: "+s.Cause, remedy(s.Cause))
		return
	}
	d.checkAbilities(s)
	if s.settings["evictions"] == "off" {
		d.warning("no-evictions", subject, "It will refuse writes once it is full.", "Restart it without -M.")
	}
}

func (d *diagnosis) checkRings(ctx context.Context, p *pool, nodes []server) {
	d.checkItemLimits(nodes)
	d.checkFill(nodes)
	d.checkHosts(ctx, p, nodes)
}

func (d *diagnosis) checkItemLimits(nodes []server) {
	byLimit := make(map[uint64][]string)
	for _, s := range nodes {
		if limit := s.settings.number("item_size_max"); limit > 0 {
			byLimit[limit] = append(byLimit[limit], s.Name)
		}
	}
	var groups []string
	for _, limit := range slices.Sorted(maps.Keys(byLimit)) {
		groups = append(groups, humanize.IBytes(limit)+" on "+strings.Join(byLimit[limit], ", "))
	}
	if len(groups) > 1 {
		d.problem("item-limits", "rings", "Item limits differ, so a large value can lack a copy: "+strings.Join(groups, "; ")+".", "Give every node the same -I.")
	}
}

// checkFill finds a ring that was never filled, or a restart that is long over.
func (d *diagnosis) checkFill(nodes []server) {
	items := make(map[client.Source]uint64)
	for _, s := range nodes {
		if !s.can.Stats || s.State != client.Up || d.Lists != nil && d.Lists.Ring != 0 {
			return // which is reported already, and explains any difference
		}
		items[s.Tier] += s.stats.number("curr_items")
	}
	for ring, other := range map[client.Source]client.Source{client.Master: client.Backup, client.Backup: client.Master} {
		if len(items) == 2 && items[other] >= fewItems && items[ring] < items[other]*3/4 {
			d.warning("thin-ring", ring.String()+" ring", fmt.Sprintf("It holds %d items, and the %s ring holds %d.", items[ring], other, items[other]),
				fmt.Sprintf("If it is new or was emptied, run `%s`. If it is evicting, give it more memory.", syncCommandFor(ring)))
		}
	}
}

// checkHosts places sample keys, as rings can share their hosts and still keep
// each key's copies apart.
func (d *diagnosis) checkHosts(ctx context.Context, p *pool, nodes []server) {
	places := make([]netip.AddrPort, len(nodes))
	batch.Each(len(nodes), func(i int) { places[i] = locate(ctx, nodes[i].Addr) })
	hostOf := make(map[string]netip.Addr)
	for i, s := range nodes {
		hostOf[s.Name] = places[i].Addr()
		if first := slices.Index(places, places[i]); places[i].Port() != 0 && nodes[first].Tier != s.Tier {
			d.problem("same-server", s.label(), "It is "+nodes[first].label()+" under another name.", "Give the backup ring servers of its own.")
		}
	}
	both := make(map[netip.Addr]int)
	for i := range sampleKeys {
		homes, _ := p.admin.Homes("sample:" + strconv.Itoa(i))
		if len(homes) > 1 && hostOf[homes[0]].IsValid() && hostOf[homes[0]] == hostOf[homes[1]] {
			both[hostOf[homes[0]]]++
		}
	}
	for _, host := range slices.SortedFunc(maps.Keys(both), netip.Addr.Compare) {
		d.warning("same-host", "host "+host.String(), fmt.Sprintf("It holds both the master and the backup copy of about %.0f%% of keys.", 100*float64(both[host])/sampleKeys),
			"Move its backup nodes to other hosts. If both rings span the same hosts with modulo placement, rotating the backup list by one also works.")
	}
}

// locate returns the zero value for a name that does not resolve, and port 0 for a socket.
func locate(ctx context.Context, addr string) netip.AddrPort {
	if strings.Contains(addr, "/") {
		addr = "127.0.0.1:0"
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	host, portText, _ := net.SplitHostPort(addr)
	port, _ := strconv.ParseUint(portText, 10, 16)
	ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if len(ips) == 0 {
		return netip.AddrPort{}
	}
	for i := range ips {
		ips[i] = ips[i].Unmap()
	}
	return netip.AddrPortFrom(slices.MinFunc(ips, netip.Addr.Compare), uint16(port))
}
