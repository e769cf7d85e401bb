package ring

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cespare/xxhash/v2"
)

// An Identity describes one run of a memcached process. It is all zero before the first connection.
type Identity struct {
	// Incarnation differs from one run to the next. It is zero for a proxy.
	Incarnation uint64
	Started     time.Time
	// Restarted means that this client has known an earlier run.
	Restarted bool
	// MaxItem is the server's limit on key, value and overhead together, or zero if it does not say.
	MaxItem int
	// Proxy means that the node does not say which process holds its items, and there may be several.
	Proxy bool
	// NoCAS means that the server says it gives no tokens.
	NoCAS bool
	// Empty means that it held no items when this client first reached it.
	Empty bool
	// Restored means that it keeps its items in a file (-e) and has some, which may be those of an earlier run.
	Restored bool
	// Suspect means that this client has used another process as this node while this one held items.
	Suspect bool
	// FormerUsed is when this client last used the process before this one.
	FormerUsed time.Time

	hasMeta    bool
	hasMetaSet bool // `ms` tells the new cas id
}

// TellsExpiry reports whether an [Inspect] can learn how long an item has left.
func (id *Identity) TellsExpiry() bool { return id.hasMeta }

// uptimeLead is how far memcached's uptime can run ahead.
const uptimeLead = 3 * time.Second

// StartedBefore reports whether the process was certainly running at t.
func (id *Identity) StartedBefore(t time.Time) bool { return id.Started.Add(uptimeLead).Before(t) }

// optional is a set of the greeting's commands, any of which a server may refuse.
type optional uint32

const (
	optStats optional = 1 << iota
	optSettings
	optMeta

	// greeting is what a new connection asks.
	greeting = optStats | optSettings | optMeta
)

var errRefused = errors.New("the server refuses the command")

// connect returns a connection whose server has answered, not merely accepted. It leaves out
// the commands that the server is known to refuse. If it refuses any other, each is tried alone.
func (d dialer) connect(ctx context.Context, refused optional) (*conn, error) {
	c, err := d.greet(ctx, func(c *conn) error { return c.identify(d.name, refused) })
	if !mayBeRefusal(err) {
		return c, err
	}
	return d.greet(ctx, func(c *conn) error {
		if err := c.ping(); err != nil {
			return err
		}
		refused = 0
		for _, command := range []optional{optStats, optSettings, optMeta} {
			if err := d.try(ctx, c, func(spare *conn) error { return spare.askAll(command) }); errors.Is(err, errRefused) {
				refused |= command
			} else if err != nil {
				return err
			}
		}
		return c.identify(d.name, refused)
	})
}

// try runs an optional command on a spare connection, since many proxies refuse one by
// hanging up. A refusal counts only if the witness, an older connection, is still alive
// afterwards. Otherwise a restart would go unnoticed:
//
//  1. The server dies, so a relay in front of it hangs up on `stats`.
//  2. The server returns, empty, and answers a new connection.
//  3. We take it for a proxy, and its misses for final.
//
// A hang-up also has to happen twice. The network may have reset that one connection, and
// a node that is taken to lack meta commands is no source for a repair, as it tells no expiry.
func (d dialer) try(ctx context.Context, witness *conn, command func(spare *conn) error) error {
	refusal, err := d.tryOnce(ctx, command)
	if isHangUp(refusal) {
		refusal, err = d.tryOnce(ctx, command)
	}
	if refusal == nil {
		return err
	}
	if err := witness.ping(); err != nil {
		return err
	}
	return errRefused
}

func (d dialer) tryOnce(ctx context.Context, command func(spare *conn) error) (refusal, err error) {
	spare, err := d.greet(ctx, (*conn).ping) // or a server with too many connections would seem to refuse
	if err != nil {
		return nil, err
	}
	defer spare.close()
	defer context.AfterFunc(ctx, spare.close)()
	if err = command(spare); mayBeRefusal(err) {
		return err, nil
	}
	return nil, err
}

// mayBeRefusal is true of a hang-up, and of any reply that is not the expected one.
func mayBeRefusal(err error) bool {
	_, complained := errors.AsType[complaintError](err)
	return complained || errors.Is(err, errGarbled) || isHangUp(err)
}

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// identify learns which process this is, and what it can do.
func (c *conn) identify(name string, refused optional) error {
	if err := c.askAll(greeting &^ refused); err != nil {
		return err
	}
	c.refused, c.identity = refused, Identity{Proxy: !holdsItems(c.stats), hasMeta: refused&optMeta == 0}
	c.identity.MaxItem, _ = strconv.Atoi(c.settings["item_size_max"])
	c.identity.NoCAS = c.settings["cas_enabled"] == "no"
	if !c.identity.Proxy {
		now, _ := strconv.ParseInt(c.stats["time"], 10, 64)
		uptime, _ := strconv.ParseInt(c.stats["uptime"], 10, 64)
		c.identity.Incarnation = xxhash.Sum64String(c.stats["pid"] + " " + strconv.FormatInt(now-uptime, 10))
		c.identity.Started = time.Now().Add(-time.Duration(uptime) * time.Second)
		c.identity.hasMetaSet = c.identity.hasMeta && isAtLeast(c.stats["version"], 1, 6, 10)
		c.identity.Empty = c.stats["curr_items"] == "0"
		c.identity.Restored = !c.identity.Empty && c.settings["memory_file"] != "" && c.settings["memory_file"] != "(null)"
	}
	c.salt = saltOf(name, c.identity.Incarnation)
	if c.identity.Proxy {
		return c.checkBackends()
	}
	return nil
}

func isAtLeast(version string, least ...int) bool {
	parts := make([]int, 3)
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &parts[0], &parts[1], &parts[2]) // a part that is missing counts as zero
	return slices.Compare(parts, least) >= 0
}

// saltOf keeps tokens to 63 bits, since libmemcached cannot send a longer one.
func saltOf(name string, incarnation uint64) uint64 {
	return xxhash.Sum64String(name+" "+strconv.FormatUint(incarnation, 16)) >> 1
}

// holdsItems tells memcached's stats from those of a proxy, whose restart empties nothing.
// mcrouter counts no items, and memcached's own proxy adds fields.
func holdsItems(stats map[string]string) bool {
	return stats["pid"] != "" && stats["uptime"] != "" && stats["curr_items"] != "" && stats["proxy_conn_requests"] == ""
}

// askAll runs some of the greeting's commands, in one round trip.
func (c *conn) askAll(commands optional) (err error) {
	var request strings.Builder
	for i, text := range []string{"stats\r\n", "stats settings\r\n", "mn\r\n"} {
		if commands&(1<<i) != 0 {
			request.WriteString(text)
		}
	}
	if err = c.ask(request.String()); err == nil && commands&optStats != 0 {
		c.stats, err = c.r.stats()
	}
	if err == nil && commands&optSettings != 0 {
		c.settings, err = c.r.stats()
	}
	if err == nil && commands&optMeta != 0 {
		_, err = c.r.reply(&Command{Verb: Ping})
	}
	return err
}
