package resize

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

const (
	// timeout is shorter than in other suites, since a new pool does not move for 50 of them.
	timeout   = 300 * time.Millisecond
	moveAfter = timeout
	// patience bounds the wait for something that must happen.
	patience = 400 * timeout
	tick     = 20 * time.Millisecond
)

type nodes = []*testcluster.Server

// lists are the settings that a deploy changes.
type lists struct {
	master, backup nodes
	placement      string
}

func (l lists) install(cfg *client.Config) {
	cfg.Master, cfg.Backup, cfg.Placement = testcluster.Addrs(l.master), testcluster.Addrs(l.backup), l.placement
}

func quick(cfg *client.Config)  { cfg.Timeout, cfg.MoveAfter = timeout, moveAfter }
func shared(cfg *client.Config) { cfg.Membership = client.SharedMembership }

// A pool has two clients with shared lists, and knows what each key should hold.
type pool struct {
	*rig.Rig
	t       *testing.T
	clients [2]*client.Client
	values  map[string]string // empty for a deleted key
}

// newPool returns once 300 keys are written and the pool is whole.
func newPool(t *testing.T, r *rig.Rig, settings ...func(*client.Config)) *pool {
	t.Helper()
	p := &pool{Rig: r, t: t, values: make(map[string]string)}
	p.deploy(settings...)
	p.write(0, 300, "first")
	p.wait()
	return p
}

// deploy replaces the clients one at a time, once the pool has lists.
func (p *pool) deploy(settings ...func(*client.Config)) {
	p.t.Helper()
	for i, old := range p.clients {
		p.clients[i] = p.Client(append([]func(*client.Config){quick, shared}, settings...)...)
		await(p.t, "the client to have the pool's lists", func() bool { return p.clients[i].Stats().Move.Epoch > 0 })
		if old != nil {
			require.NoError(p.t, old.Close())
		}
	}
}

// wait is `twinring wait`.
func (p *pool) wait() {
	p.t.Helper()
	awaitWhole(p.t, p.clients[0])
}

func (p *pool) moveTo(l lists) {
	p.t.Helper()
	p.deploy(l.install)
	p.wait()
	assertUses(p.t, p.clients[0], l)
}

// write deletes the keys if value is empty.
func (p *pool) write(from, to int, value string) {
	p.t.Helper()
	for i := from; i < to; i++ {
		key, c := keyN(i), p.clients[i%2]
		if p.values[key] = value; value == "" {
			require.NoError(p.t, c.Delete(p.t.Context(), key))
		} else {
			require.NoError(p.t, c.Set(p.t.Context(), item(key, value)))
		}
	}
}

// assertServes checks that each client finds every value in the given tier, and no deleted key.
func (p *pool) assertServes(from client.Source) {
	p.t.Helper()
	wrong := make(map[string]int)
	for key, value := range p.values {
		for _, c := range p.clients {
			switch got, err := c.Get(p.t.Context(), key); {
			case value == "" && errors.Is(err, memcache.ErrCacheMiss):
			case err != nil:
				wrong[err.Error()]++
			case string(got.Value) != value || got.Source != from:
				wrong[strconv.Quote(string(got.Value))+" from "+got.Source.String()+" for "+strconv.Quote(value)]++
			}
		}
	}
	assert.Empty(p.t, wrong, "reads, by what was wrong with them")
}

// assertPlaced checks that each node of a ring holds its own keys and no others.
func (p *pool) assertPlaced(ring nodes) {
	p.t.Helper()
	assertPlaced(p.t, p.Rig, p.clients[0], ring, p.values)
}

func assertPlaced(t *testing.T, r *rig.Rig, c *client.Client, ring nodes, values map[string]string) {
	t.Helper()
	for _, node := range ring {
		name, mc, own, wrong := nameOf(c, node), r.Plain(node), 0, make(map[string]int)
		for key, value := range values {
			homes, err := c.Admin().Homes(key)
			require.NoError(t, err)
			held, err := mc.Get(key)
			if !errors.Is(err, memcache.ErrCacheMiss) {
				require.NoError(t, err)
			}
			switch belongs := value != "" && slices.Contains(homes, name); {
			case !belongs && held != nil:
				wrong["stray"]++
			case !belongs:
			case held == nil:
				wrong["missing"]++
			case string(held.Value) != value:
				wrong["old"]++
			default:
				own++
			}
		}
		assert.Empty(t, wrong, "keys on %s", name)
		assert.Positive(t, own, "keys on %s", name)
	}
}

func assertUses(t *testing.T, c *client.Client, l lists) {
	t.Helper()
	assert.Equal(t, testcluster.Addrs(slices.Concat(l.master, l.backup)), addrsOf(c))
}

func addrsOf(c *client.Client) (addrs []string) {
	for _, node := range c.Stats().Nodes {
		if node.Tier != client.Redis {
			addrs = append(addrs, node.Addr)
		}
	}
	return addrs
}

func nameOf(c *client.Client, node *testcluster.Server) string {
	for _, status := range c.Stats().Nodes {
		if status.Addr == node.Addr() {
			return status.Name
		}
	}
	return "a node that is not in the pool"
}

// age makes the pool's lists seem old enough to move, for the tests that take longest.
func age(t *testing.T, r *rig.Rig) {
	t.Helper()
	require.NoError(t, r.PlainRedis().HSet(t.Context(), "twinring:j1:{twinring}:members1", "since", 0).Err())
}

func awaitWhole(t *testing.T, c *client.Client) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var last client.Waiting
	err := c.Admin().Wait(ctx, func(w client.Waiting) { last = w })
	require.NoError(t, err, "waiting for %q", last.For)
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !holds(); time.Sleep(tick) {
		require.True(t, time.Now().Before(end), "gave up waiting for %s", what)
	}
}

func item(key, value string) *memcache.Item { return &memcache.Item{Key: key, Value: []byte(value)} }

func keyN(i int) string { return "key:" + strconv.Itoa(i) }

// A logbook keeps what clients log.
type logbook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logbook) install(cfg *client.Config) { cfg.Logger = slog.New(slog.NewTextHandler(l, nil)) }

func (l *logbook) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logbook) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}
