package integration

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

const (
	// bound is the "1 s" of the promises, at this timeout.
	bound = 5 * timeout
	// patience is how long a test waits for what must happen in the end.
	patience = 60 * timeout

	miss = "miss"

	recordPrefix  = "twinring:v:"
	recordHeader  = 38
	journalPrefix = "twinring:j1:{twinring}:"
)

type (
	server = testcluster.Server
	option = func(*client.Config)
)

// A pool is a test's servers. M and B are the first node of each ring.
type pool struct {
	*rig.Rig
	t    *testing.T
	M, B *server
	rdb  *redis.Client
	runs map[*server]string
}

// single starts a parallel test on one node in each tier.
func single(t *testing.T) *pool { return start(t, rig.Single()) }

func start(t *testing.T, opts testcluster.Options) *pool {
	t.Helper()
	t.Parallel()
	return poolOf(t, rig.New(t, opts))
}

// simulated runs a test that needs no real server, on one node in each tier and on virtual time.
func simulated(t *testing.T, test func(t *testing.T, p *pool)) { simulatedWith(t, rig.Single(), test) }

func simulatedWith(t *testing.T, opts testcluster.Options, test func(t *testing.T, p *pool)) {
	t.Helper()
	rig.Simulate(t, opts, func(t *testing.T, r *rig.Rig) { test(t, poolOf(t, r)) })
}

func poolOf(t *testing.T, r *rig.Rig) *pool {
	p := &pool{Rig: r, t: t, M: r.Master[0], runs: make(map[*server]string)}
	if len(p.Backup) > 0 {
		p.B = p.Backup[0]
	}
	if p.Redis != nil {
		p.rdb = p.PlainRedis()
	}
	for _, s := range slices.Concat(p.Master, p.Backup) {
		p.runs[s] = p.run(s)
	}
	return p
}

var cores = make(chan struct{}, 2)

// busy waits for a share of the CPU, for a test that keeps it busy. Many of those
// at once would starve the links, which to a client is a real fault.
func (p *pool) busy() *pool {
	cores <- struct{}{}
	p.t.Cleanup(func() { <-cores })
	return p
}

func withTimeout(options []option) []option {
	return append([]option{func(cfg *client.Config) { cfg.Timeout = timeout }}, options...)
}

func (p *pool) client(options ...option) *caller {
	return &caller{Client: p.Client(withTimeout(options)...), t: p.t}
}

// linked is a client with paths of its own, which can be cut.
func (p *pool) linked(options ...option) *caller {
	c, links := p.LinkedClient(withTimeout(options)...)
	return &caller{Client: c, t: p.t, links: links}
}

// named finds a server by the name that Stats gives it.
func (p *pool) named(name string) *server {
	return map[string]*server{"master-0": p.M, "backup-0": p.B, "redis": p.Redis}[name]
}

func eachTier(t *testing.T, test func(t *testing.T, name string)) {
	t.Parallel()
	for _, name := range []string{"master-0", "backup-0", "redis"} {
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

func (p *pool) kill(servers ...*server)   { p.apply((*server).Kill, servers) }
func (p *pool) freeze(servers ...*server) { p.apply((*server).Freeze, servers) }
func (p *pool) thaw(servers ...*server)   { p.apply((*server).Thaw, servers) }

// killBefore leaves s as the first tier that can answer.
func (p *pool) killBefore(s *server) { p.kill(p.Servers()[:slices.Index(p.Servers(), s)]...) }

func (p *pool) apply(fault func(*server) error, servers []*server) {
	p.t.Helper()
	for _, s := range servers {
		require.NoError(p.t, fault(s))
	}
}

// restart goes on until the new run can be told from the last. In a container the
// pid is always the same, so two starts within a second look alike.
// Call awaitCalm first: a write that is read back meanwhile takes the node out.
func (p *pool) restart(s *server) {
	p.t.Helper()
	require.NoError(p.t, s.Restart())
	if s == p.Redis {
		return
	}
	if run := p.run(s); run != p.runs[s] {
		p.runs[s] = run
		return
	}
	p.restart(s)
}

func (p *pool) run(s *server) string {
	stats := p.stats(s)
	return fmt.Sprint(stats["pid"], stats["time"]-stats["uptime"])
}

// raw sends text straight to a server, and returns all that it answers.
func (p *pool) raw(s *server, request string) string {
	conn, err := p.Dial(p.t.Context(), "tcp", s.Addr())
	if !assert.NoError(p.t, err) {
		return ""
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	end := "version\r\n"
	if s == p.Redis {
		end = "echo \"VERSION \"\r\n"
	}
	_, _ = io.WriteString(conn, request+end)
	var reply strings.Builder
	for lines := bufio.NewReader(conn); ; {
		line, err := lines.ReadString('\n')
		if !assert.NoError(p.t, err) || strings.HasPrefix(line, "VERSION ") {
			return reply.String()
		}
		reply.WriteString(line)
	}
}

func (p *pool) stats(s *server) map[string]int {
	stats := make(map[string]int)
	for line := range strings.Lines(p.raw(s, "stats\r\n")) {
		if fields := strings.Fields(line); len(fields) == 3 {
			stats[fields[1]], _ = strconv.Atoi(fields[2])
		}
	}
	return stats
}

// stored is an item as its server has it. ttl is in seconds, and -1 for never.
type stored struct {
	value      string
	flags, ttl int
}

// inspect reads keys from s without twinring. For Redis it gives the record's life.
func (p *pool) inspect(s *server, keys ...string) []stored {
	items := slices.Repeat([]stored{{value: miss}}, len(keys))
	if s == p.Redis {
		for i, key := range keys {
			if record := p.rdb.Get(p.t.Context(), recordPrefix+key).Val(); len(record) >= recordHeader {
				items[i] = stored{value: record[recordHeader:], ttl: int(p.rdb.TTL(p.t.Context(), recordPrefix+key).Val().Seconds())}
			}
		}
		return items
	}
	rest := p.raw(s, "mg "+strings.Join(keys, " v f t\r\nmg ")+" v f t\r\n")
	for i := range items {
		var line string
		var size int
		line, rest, _ = strings.Cut(rest, "\r\n")
		if _, err := fmt.Sscanf(line, "VA %d f%d t%d", &size, &items[i].flags, &items[i].ttl); err == nil {
			items[i].value, rest = rest[:size], rest[size+2:]
		}
	}
	return items
}

func (p *pool) holds(s *server, key string) string { return p.inspect(s, key)[0].value }

// copies lists what each tier of a pool with one node a ring holds.
func (p *pool) copies(key string) (values []string) {
	for _, s := range p.Servers() {
		values = append(values, p.holds(s, key))
	}
	return values
}

func (p *pool) awaitEverywhere(key, want string) {
	p.t.Helper()
	awaitEqual(p.t, slices.Repeat([]string{want}, len(p.Servers())), func() []string { return p.copies(key) })
}

// A caller is a client with shorthands that fail the test. Any goroutine may use them.
type caller struct {
	*client.Client
	t     *testing.T
	links rig.Links
}

func item(key, value string, expiration int32) *memcache.Item {
	return &memcache.Item{Key: key, Value: []byte(value), Expiration: expiration}
}

func (c *caller) set(key, value string) { c.t.Helper(); c.setFor(key, value, 0) }

func (c *caller) setFor(key, value string, expiration int32) {
	c.t.Helper()
	assert.NoError(c.t, c.Set(c.t.Context(), item(key, value, expiration)), "set %s", key)
}

func (c *caller) setAll(keys []string, value string) {
	forEach(keys, func(key string) { c.set(key, value) })
}

// remove deletes a key whether or not it has a value.
func (c *caller) remove(key string) {
	c.t.Helper()
	if err := c.Delete(c.t.Context(), key); !errors.Is(err, memcache.ErrCacheMiss) {
		assert.NoError(c.t, err, "delete %s", key)
	}
}

// write is set, or remove if the value is miss.
func (c *caller) write(key, value string) {
	if value == miss {
		c.remove(key)
	} else {
		c.set(key, value)
	}
}

func (c *caller) add(key, value string, expiration int32) error {
	return c.Add(c.t.Context(), item(key, value, expiration))
}

// swap is CompareAndSwap on the key "k".
func (c *caller) swap(value string, token uint64) error {
	return c.CompareAndSwap(c.t.Context(), &memcache.Item{Key: "k", Value: []byte(value), CasID: token})
}

func (c *caller) get(key string) client.Result {
	c.t.Helper()
	r, err := c.Get(c.t.Context(), key)
	assert.NoError(c.t, err, "get %s", key)
	return r
}

// read describes a Get: "v from master", "stale v from redis", "miss" or "unavailable".
func (c *caller) read(key string) string {
	r, err := c.Get(c.t.Context(), key)
	switch {
	case errors.Is(err, memcache.ErrCacheMiss):
		return miss
	case errors.Is(err, client.ErrUnavailable):
		return "unavailable"
	case err != nil:
		return err.Error()
	case r.Stale:
		return fmt.Sprintf("stale %s from %s", r.Value, r.Source)
	}
	return fmt.Sprintf("%s from %s", r.Value, r.Source)
}

// value is read without the source.
func (c *caller) value(key string) string {
	value, _, _ := strings.Cut(c.read(key), " from ")
	return value
}

// tally reads each key once, and counts the outcomes.
func (c *caller) tally(keys []string, read func(*caller, string) string) map[string]int {
	var mu sync.Mutex
	counts := make(map[string]int)
	forEach(keys, func(key string) {
		outcome := read(c, key)
		mu.Lock()
		defer mu.Unlock()
		counts[outcome]++
	})
	return counts
}

func (c *caller) node(name string) client.NodeStatus {
	nodes := c.Stats().Nodes
	return nodes[slices.IndexFunc(nodes, func(n client.NodeStatus) bool { return n.Name == name })]
}

func (c *caller) await(name string, states ...client.State) {
	c.t.Helper()
	rig.AwaitState(c.t, c.Client, name, states...)
}

// calm reports whether c has nothing left to repair or settle.
func (c *caller) calm() bool {
	stats := c.Stats()
	return stats.Unsettled == 0 && !slices.ContainsFunc(stats.Nodes, func(n client.NodeStatus) bool {
		return n.State != client.Up && n.State != client.Warming
	})
}

func (c *caller) awaitCalm() {
	c.t.Helper()
	require.Truef(c.t, waitFor(c.calm), "not calm: %+v", c.Stats().Nodes)
}

// readsOnly reads key until all repairs are over, and once more.
func (c *caller) readsOnly(key string, allowed ...string) {
	c.t.Helper()
	require.Truef(c.t, waitFor(func() bool {
		calm := c.calm()
		require.Contains(c.t, allowed, c.value(key), "%s while %+v", key, c.Stats().Nodes)
		return calm
	}), "not calm: %+v", c.Stats().Nodes)
}

// cut drops c's traffic to the servers, and heal restores it.
func (c *caller) cut(servers ...*server) {
	for _, s := range servers {
		c.links[s].Cut()
	}
}

func (c *caller) heal(servers ...*server) {
	for _, s := range servers {
		c.links[s].Heal()
	}
}

// lose is cut that returns once c knows. Its later writes are not sent, so they cannot land late.
func (c *caller) lose(s *server, name string) {
	c.t.Helper()
	c.cut(s)
	_ = c.Ping(c.t.Context())
	c.await(name, client.Down)
}

func waitFor(condition func() bool) bool {
	for end := time.Now().Add(patience); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

func awaitEqual[T any](t *testing.T, want T, get func() T) {
	t.Helper()
	var got T
	waitFor(func() bool { got = get(); return assert.ObjectsAreEqual(want, got) })
	require.Equal(t, want, got)
}

// throughout checks something again and again for d.
func throughout(d time.Duration, check func()) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		check()
	}
}

func took(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began)
}

func names(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = "k" + strconv.Itoa(i)
	}
	return keys
}

func together(n int, work func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { work(i) })
	}
	all.Wait()
}

func forEach(keys []string, work func(key string)) {
	const callers = 64
	together(callers, func(i int) {
		for ; i < len(keys); i += callers {
			work(keys[i])
		}
	})
}

// inBackground has n callers repeat work until stop is called, or the test ends.
func inBackground(t *testing.T, n int, work func(caller, round int)) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		together(n, func(i int) {
			for round := 0; !t.Failed(); round++ {
				work(i, round)
				select {
				case <-stopping:
					return
				case <-time.After(time.Duration(n) * 200 * time.Microsecond): // leaves the cores to other tests
				}
			}
		})
	}()
	stop = sync.OnceFunc(func() { close(stopping); <-stopped })
	t.Cleanup(stop)
	return stop
}
