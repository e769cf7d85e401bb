package fetch

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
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
	// timeout keeps a busy machine from passing for a dead server.
	timeout = time.Second
	// patience bounds the wait for something that must happen.
	patience = 20 * time.Second
)

var errOrigin = errors.New("the database is down")

// A pool is one node in each tier.
type pool struct {
	*rig.Rig
	t              *testing.T
	master, backup *testcluster.Server
}

func newPool(t *testing.T, memcachedArgs ...string) *pool {
	t.Helper()
	opts := rig.Single()
	opts.MemcachedArgs = memcachedArgs
	return poolOf(t, rig.New(t, opts))
}

// simulated runs a test that needs no real server, on virtual time.
func simulated(t *testing.T, test func(t *testing.T, p *pool)) {
	t.Helper()
	rig.Simulate(t, rig.Single(), func(t *testing.T, r *rig.Rig) { test(t, poolOf(t, r)) })
}

func poolOf(t *testing.T, r *rig.Rig) *pool {
	return &pool{Rig: r, t: t, master: r.Master[0], backup: r.Backup[0]}
}

func with(policies ...client.Policy) func(*client.Config) {
	return func(cfg *client.Config) { cfg.Timeout, cfg.Policies = timeout, policies }
}

func (p *pool) client(policies ...client.Policy) *client.Client { return p.Client(with(policies...)) }

// An outage is how many tiers are dead, from the master down.
type outage int

const (
	ringsUp outage = iota
	masterDown
	ringsDown
	allDown
)

func (o outage) String() string {
	return [...]string{"rings up", "master down", "rings down", "all down"}[o]
}

// answers is the tier that reads come from.
func (o outage) answers() client.Source { return client.Master + client.Source(o) }

func (p *pool) cause(o outage) {
	p.t.Helper()
	for _, s := range p.Servers()[:o] {
		require.NoError(p.t, s.Kill())
	}
}

// inEach runs test on a pool of its own for each outage that leaves a tier.
func inEach(t *testing.T, test func(t *testing.T, p *pool, o outage)) {
	for o := range allDown {
		t.Run(o.String(), func(t *testing.T) {
			t.Parallel()
			test(t, newPool(t), o)
		})
	}
}

// simulatedInEach is inEach for a test that needs no real server, with each outage up to worst.
func simulatedInEach(t *testing.T, worst outage, test func(t *testing.T, p *pool, o outage)) {
	for o := range worst + 1 {
		t.Run(o.String(), func(t *testing.T) { simulated(t, func(t *testing.T, p *pool) { test(t, p, o) }) })
	}
}

// copies returns what the tiers that are alive hold under key, Redis's header included.
func (p *pool) copies(key string, o outage) (held []string) {
	p.t.Helper()
	for _, s := range p.Servers()[o:2] {
		if item, err := p.Plain(s).Get(key); !errors.Is(err, memcache.ErrCacheMiss) {
			require.NoError(p.t, err)
			held = append(held, string(item.Value))
		}
	}
	if record := p.PlainRedis().Get(p.t.Context(), "twinring:v:"+key).Val(); record != "" {
		held = append(held, record)
	}
	return held
}

// leaveOldCopies leaves each key with the value "old" in Redis only, expired.
func (p *pool) leaveOldCopies(c *client.Client, keys ...string) {
	p.t.Helper()
	for _, key := range keys {
		require.NoError(p.t, c.Set(p.t.Context(), &memcache.Item{Key: key, Value: []byte("old"), Expiration: 1}))
	}
	expired, master := time.Now().Add(time.Second), p.Plain(p.master)
	await(p.t, "the items to expire", func() bool {
		items, err := master.GetMulti(keys)
		return err == nil && len(items) == 0 && time.Now().After(expired) && c.Stats().Unsettled == 0
	})
}

// number sends a command to memcached, and returns the number after label in the reply.
func (p *pool) number(t *testing.T, s *testcluster.Server, command, label string) int {
	t.Helper()
	conn, err := p.Dial(t.Context(), "tcp", s.Addr())
	require.NoError(t, err)
	defer conn.Close()
	fmt.Fprintf(conn, "%s\r\nquit\r\n", command)
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		if text, found := strings.CutPrefix(lines.Text(), label); found {
			n, err := strconv.Atoi(text)
			require.NoError(t, err)
			return n
		}
	}
	require.Failf(t, "unexpected reply", "%q gave no %q", command, label)
	return 0
}

// secondsLeft is -1 for an item that never expires.
func (p *pool) secondsLeft(t *testing.T, s *testcluster.Server, key string) int {
	t.Helper()
	return p.number(t, s, "mg "+key+" t", "HD t")
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		require.True(t, time.Now().Before(end), "gave up waiting for %s", what)
	}
}

type loader = func(context.Context) ([]byte, error)

func gives(value string) loader {
	return func(context.Context) ([]byte, error) { return []byte(value), nil }
}

func fails(err error) loader { return func(context.Context) ([]byte, error) { return nil, err } }

func forbidden(t *testing.T) loader {
	return func(context.Context) ([]byte, error) {
		t.Error("the origin was asked")
		return nil, errOrigin
	}
}

func fallback(context.Context, string) ([]byte, error) { return []byte("fallback"), nil }

// A slowLoader pauses each load until it is released.
type slowLoader struct {
	then     loader
	loads    atomic.Int64
	released chan struct{}
}

func slowly(then loader) *slowLoader { return &slowLoader{then: then, released: make(chan struct{})} }

func (l *slowLoader) release() { close(l.released) }

func (l *slowLoader) load(ctx context.Context) ([]byte, error) {
	l.loads.Add(1)
	select {
	case <-l.released:
		return l.then(ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// begin starts a Fetch, and returns once it is inside the loader.
func (l *slowLoader) begin(ctx context.Context, t *testing.T, c *client.Client, key string) func() answer {
	t.Helper()
	before := l.loads.Load()
	pending := start(ctx, c, key, l.load)
	await(t, "the load to begin", func() bool { return l.loads.Load() > before })
	return pending
}

type answer struct {
	client.Result
	err error
}

func fetch(ctx context.Context, c *client.Client, key string, load loader) (a answer) {
	a.Result, a.err = c.Fetch(ctx, key, time.Hour, load)
	return a
}

// start runs a Fetch in the background, and returns a function that waits for it.
func start(ctx context.Context, c *client.Client, key string, load loader) func() answer {
	done := make(chan answer, 1)
	go func() { done <- fetch(ctx, c, key, load) }()
	return sync.OnceValue(func() answer { return <-done })
}

// crowd starts n callers, and gives them a moment to queue. A test must also hold
// for one that comes late.
func crowd(ctx context.Context, n int, c *client.Client, key string, load loader) (pending []func() answer) {
	for range n {
		pending = append(pending, start(ctx, c, key, load))
	}
	time.Sleep(timeout / 4)
	return pending
}

// is checks for a fresh value, from source unless that is zero.
func (a answer) is(t *testing.T, value string, source client.Source) {
	t.Helper()
	require.NoError(t, a.err)
	assert.Equal(t, value, string(a.Value))
	assert.False(t, a.Stale, "stale")
	assert.NoError(t, a.Cause)
	if source != 0 {
		assert.Equal(t, source.String(), a.Source.String())
	}
}

func (a answer) standsIn(t *testing.T, value string, source client.Source, cause error) {
	t.Helper()
	require.NoError(t, a.err)
	assert.Equal(t, value, string(a.Value))
	assert.Equal(t, source.String(), a.Source.String())
	assert.True(t, a.Stale, "stale")
	assert.ErrorIs(t, a.Cause, cause)
}

func set(t *testing.T, c *client.Client, key, value string) {
	t.Helper()
	require.NoError(t, c.Set(t.Context(), &memcache.Item{Key: key, Value: []byte(value), Expiration: 3600}))
}

// remove deletes a key that has no value.
func remove(t *testing.T, c *client.Client, key string) {
	t.Helper()
	require.ErrorIs(t, c.Delete(t.Context(), key), memcache.ErrCacheMiss)
}

func numbered(prefix string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = prefix + strconv.Itoa(i)
	}
	return keys
}

func stream(keys []string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for _, key := range keys {
			if !yield(key, nil) {
				return
			}
		}
	}
}

// echo loads each key's own name.
func echo(_ context.Context, keys []string) (map[string][]byte, error) {
	rows := make(map[string][]byte)
	for _, key := range keys {
		rows[key] = []byte(key)
	}
	return rows, nil
}

// inBatch gives every key of a batch what one call of load returns.
func inBatch(load loader) func(context.Context, []string) (map[string][]byte, error) {
	return func(ctx context.Context, keys []string) (map[string][]byte, error) {
		value, err := load(ctx)
		if err != nil {
			return nil, err
		}
		rows := make(map[string][]byte)
		for _, key := range keys {
			rows[key] = value
		}
		return rows, nil
	}
}

func warmOne(ctx context.Context, c *client.Client, key string, load loader) (client.WarmReport, error) {
	return c.Warm(ctx, stream([]string{key}), time.Hour, func(ctx context.Context, _ string) ([]byte, error) { return load(ctx) }, client.WarmOptions{})
}

// fetches is a loader that returns what a Fetch of another key does.
func fetches(c *client.Client, key string, load loader) loader {
	return func(ctx context.Context) ([]byte, error) {
		got := fetch(ctx, c, key, load)
		return got.Value, got.err
	}
}
