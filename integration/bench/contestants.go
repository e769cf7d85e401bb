package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

const (
	plain       = "plain"
	twinring    = "twinring"
	shared      = "shared"
	cancellable = "cancellable"
	dropIn      = "drop-in"
	fetch       = "fetch"
	handRolled  = "hand-rolled"
	grafana     = "grafana"
	goMemcache  = "go-memcache"
	twemproxy   = "twemproxy"
	sidecar     = "sidecar"
)

type contestant struct {
	name, about string
	settles     bool // it reads its writes back a moment later
	open        func(context.Context, setup) (*cache, error)
}

var contestants = []contestant{
	{plain, "gomemcache on the master ring, with an idle pool as large as the caller count", false, openPlain},
	{twinring, "the context API, with context.Background", true, openTwinring},
	{shared, "the same, with shared lists and no move under way", true, openShared},
	{cancellable, "the context API, with a context that can be cancelled", true, openCancellable},
	{dropIn, "twinring's *memcache.Client", true, openDropIn},
	{fetch, "twinring's Fetch, on keys that are present", true, openFetch},
	{handRolled, "two gomemcache clients and go-redis, written in turn and read in turn on an error", false, openHandRolled},
	{grafana, "grafana/gomemcache, set up as plain is", false, openGrafana},
	{goMemcache, "QuangTung97/go-memcache, which pipelines on one connection to each master", false, openGoMemcache},
	{twemproxy, "gomemcache through twemproxy to the master ring: one copy", false, openTwemproxy},
	{sidecar, "gomemcache through a `twinring proxy` process: three copies", true, openSidecar},
}

// A setup is what a contestant is opened with.
type setup struct {
	master, backup []string
	redis          string
	callers        int
	timeout        time.Duration // of plain gomemcache; twinring keeps its default
	ketama         bool          // twemproxy places keys in its usual way, and not as gomemcache does
	dir            string
	log            io.Writer
}

func (b *bench) setupFor(cluster *testcluster.Cluster) setup {
	return setup{
		master: testcluster.Addrs(cluster.Master), backup: testcluster.Addrs(cluster.Backup), redis: cluster.Redis.Addr(),
		timeout: 5 * time.Second, dir: b.dir, log: b.progress,
	}
}

func (s setup) client(changes ...func(*client.Config)) (*client.Client, error) {
	logger := slog.New(slog.NewTextHandler(s.log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	cfg := client.Config{Master: s.master, Backup: s.backup, RedisURL: "redis://" + s.redis, Logger: logger}
	for _, change := range changes {
		change(&cfg)
	}
	return client.New(cfg)
}

func (s setup) gomemcache(addrs ...string) *memcache.Client {
	mc := memcache.New(addrs...)
	mc.MaxIdleConns, mc.Timeout = s.callers, s.timeout
	return mc
}

// A cache is an open contestant. The context is the caller's own, and most ignore it.
type cache struct {
	get      func(ctx context.Context, key string) ([]byte, error)
	getMulti func(ctx context.Context, keys []string) (found int, err error)
	set      func(ctx context.Context, item *memcache.Item) error
	remove   func(ctx context.Context, key string) error

	// These are nil for a contestant that is in no case which needs them.
	setMulti            func(ctx context.Context, items []*memcache.Item) error
	deleteMulti         func(ctx context.Context, keys []string) error
	increment           func(ctx context.Context, key string) error
	add, compareAndSwap func(ctx context.Context, item *memcache.Item) error
	tokens              func(ctx context.Context, keys []string) (map[string]uint64, error)
	update, fetch       func(ctx context.Context, key string, value []byte) error

	// stats is nil except for the context API.
	stats func() client.Stats
	// close returns once the contestant has no work left.
	close func() error
}

func viaGomemcache(mc *memcache.Client, stop func() error) *cache {
	return &cache{
		get: func(_ context.Context, key string) ([]byte, error) { return valueOf(mc.Get(key)) },
		getMulti: func(_ context.Context, keys []string) (int, error) {
			items, err := mc.GetMulti(keys)
			return len(items), err
		},
		set:    func(_ context.Context, item *memcache.Item) error { return mc.Set(item) },
		remove: func(_ context.Context, key string) error { return mc.Delete(key) },
		close:  func() error { return errors.Join(mc.Close(), stop()) },

		setMulti:       inTurn(mc.Set),
		deleteMulti:    inTurn(mc.Delete),
		increment:      func(_ context.Context, key string) error { return errorOf(mc.Increment(key, 1)) },
		add:            func(_ context.Context, item *memcache.Item) error { return mc.Add(item) },
		compareAndSwap: func(_ context.Context, item *memcache.Item) error { return mc.CompareAndSwap(item) },
		tokens: func(_ context.Context, keys []string) (map[string]uint64, error) {
			items, err := mc.GetMulti(keys)
			return tokensOf(items, func(item *memcache.Item) uint64 { return item.CasID }), err
		},
		update: func(_ context.Context, key string, value []byte) error {
			item, err := mc.Get(key)
			if err != nil {
				return err
			}
			item.Value = value
			return mc.CompareAndSwap(item)
		},
		fetch: func(_ context.Context, key string, value []byte) error {
			if _, err := mc.Get(key); !errors.Is(err, memcache.ErrCacheMiss) {
				return err
			}
			return mc.Set(&memcache.Item{Key: key, Value: value, Expiration: int32(newKeysLast / time.Second)})
		},
	}
}

func inTurn[T any](do func(T) error) func(context.Context, []T) error {
	return func(_ context.Context, all []T) error {
		for _, each := range all {
			if err := do(each); err != nil {
				return err
			}
		}
		return nil
	}
}

func errorOf[T any](_ T, err error) error { return err }

func tokensOf[T any](found map[string]T, token func(T) uint64) map[string]uint64 {
	tokens := make(map[string]uint64, len(found))
	for key, each := range found {
		tokens[key] = token(each)
	}
	return tokens
}

func valueOf(item *memcache.Item, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	return item.Value, nil
}

func openPlain(_ context.Context, s setup) (*cache, error) {
	return viaGomemcache(s.gomemcache(s.master...), func() error { return nil }), nil
}

func openDropIn(_ context.Context, s setup) (*cache, error) {
	c, err := s.client()
	if err != nil {
		return nil, err
	}
	return viaGomemcache(c.Memcache(), c.Close), nil
}

func viaContextAPI(c *client.Client, choose func(context.Context) context.Context) *cache {
	return &cache{
		get: func(ctx context.Context, key string) ([]byte, error) {
			r, err := c.Get(choose(ctx), key)
			return r.Value, err
		},
		getMulti: func(ctx context.Context, keys []string) (int, error) {
			results, err := c.GetMulti(choose(ctx), keys)
			return len(results), err
		},
		set:    func(ctx context.Context, item *memcache.Item) error { return c.Set(choose(ctx), item) },
		remove: func(ctx context.Context, key string) error { return c.Delete(choose(ctx), key) },
		stats:  c.Stats,
		close:  c.Close,

		setMulti:       func(ctx context.Context, items []*memcache.Item) error { return c.SetMulti(choose(ctx), items) },
		deleteMulti:    func(ctx context.Context, keys []string) error { return c.DeleteMulti(choose(ctx), keys) },
		increment:      func(ctx context.Context, key string) error { return errorOf(c.Increment(choose(ctx), key, 1)) },
		add:            func(ctx context.Context, item *memcache.Item) error { return c.Add(choose(ctx), item) },
		compareAndSwap: func(ctx context.Context, item *memcache.Item) error { return c.CompareAndSwap(choose(ctx), item) },
		tokens: func(ctx context.Context, keys []string) (map[string]uint64, error) {
			results, err := c.GetMulti(choose(ctx), keys)
			return tokensOf(results, func(r client.Result) uint64 { return r.CasID }), err
		},
		update: func(ctx context.Context, key string, value []byte) error {
			return errorOf(c.Update(choose(ctx), key, 0, func([]byte, bool) ([]byte, error) { return value, nil }))
		},
		fetch: func(ctx context.Context, key string, value []byte) error {
			return errorOf(c.Fetch(choose(ctx), key, newKeysLast, func(context.Context) ([]byte, error) { return value, nil }))
		},
	}
}

func background(context.Context) context.Context { return context.Background() }

func openTwinring(_ context.Context, s setup) (*cache, error) {
	c, err := s.client()
	if err != nil {
		return nil, err
	}
	return viaContextAPI(c, background), nil
}

// shareLists takes a namespace of its own, as long as the default, since fixed clients may use the same Redis.
func shareLists(cfg *client.Config) {
	cfg.Membership, cfg.Namespace = client.SharedMembership, "twinpool"
}

func openShared(_ context.Context, s setup) (*cache, error) {
	c, err := s.client(shareLists)
	if err != nil {
		return nil, err
	}
	return viaContextAPI(c, background), nil
}

func openCancellable(_ context.Context, s setup) (*cache, error) {
	c, err := s.client()
	if err != nil {
		return nil, err
	}
	return viaContextAPI(c, func(own context.Context) context.Context { return own }), nil
}

func openFetch(_ context.Context, s setup) (*cache, error) {
	c, err := s.client()
	if err != nil {
		return nil, err
	}
	opened := viaContextAPI(c, background)
	load := func(context.Context) ([]byte, error) { return nil, memcache.ErrCacheMiss }
	opened.get = func(_ context.Context, key string) ([]byte, error) {
		r, err := c.Fetch(context.Background(), key, time.Hour, load)
		return r.Value, err
	}
	return opened, nil
}

func openHandRolled(_ context.Context, s setup) (*cache, error) {
	master, backup := s.gomemcache(s.master...), s.gomemcache(s.backup...)
	rdb := redis.NewClient(&redis.Options{Addr: s.redis, PoolSize: s.callers})
	opened := viaGomemcache(master, func() error { return errors.Join(backup.Close(), rdb.Close()) })
	opened.get = func(_ context.Context, key string) ([]byte, error) {
		for _, ring := range [...]*memcache.Client{master, backup} {
			if value, err := valueOf(ring.Get(key)); err == nil || errors.Is(err, memcache.ErrCacheMiss) {
				return value, err
			}
		}
		return rdb.Get(context.Background(), key).Bytes()
	}
	opened.set = func(_ context.Context, item *memcache.Item) error {
		first, second := master.Set(item), backup.Set(item)
		third := rdb.Set(context.Background(), item.Key, item.Value, 8*time.Hour).Err()
		if first == nil || second == nil {
			return nil
		}
		return third
	}
	return opened, nil
}
