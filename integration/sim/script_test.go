package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/internal/simnet"
)

// Scripted tests force one order of events on one key, with one node in each tier unless they ask for more.
const (
	key = "the-key"

	master = history.Master0
	backup = history.Backup0
	redis  = history.Redis

	// surveyEvery is the longest that a client goes without a survey.
	surveyEvery = timeout * 7 / 2

	// Scripts go by hash, so these tell them by their one key.
	aSurvey       = "\r\n1\r\n$30\r\ntwinring:j1:{twinring}:summary"
	aRecordScript = "\r\n1\r\n$18\r\n" + recordPrefix + key
)

// scripted runs test in a bubble, and prints the key's commands if it fails.
func scripted(t *testing.T, s shape, test func(t *testing.T, p *pool)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s.ringSize = max(s.ringSize, 1)
		p := newPool(t, 1, s, nil)
		t.Cleanup(func() {
			for _, s := range p.seats {
				s.client().Resume()
				s.client().close()
				for _, n := range p.nodes() {
					assert.Empty(t, s.link(n).Disarm(), "a request never came, so its race was not forced")
				}
			}
			if t.Failed() {
				time.Sleep(patience) // a goroutine that outlives its bubble would end the whole test run
				t.Log("\n" + p.net.Trace(key, "flush_all"))
			}
		})
		test(t, p)
	})
}

// withAndWithoutRedis is scripted for a promise that needs no shared journal.
func withAndWithoutRedis(t *testing.T, test func(t *testing.T, p *pool)) {
	t.Helper()
	t.Run("with Redis", func(t *testing.T) { scripted(t, shape{}, test) })
	t.Run("without Redis", func(t *testing.T) { scripted(t, shape{noRedis: true}, test) })
}

func (p *pool) client(options ...func(*client.Config)) *process {
	c := p.addSeat().start(options...)
	c.warmUp()
	return c
}

// leaveRepairsToOthers decides which client replays the shared journal, if there is one.
func leaveRepairsToOthers(cfg *client.Config) { cfg.Observer = cfg.RedisURL != "" }

func keepOutOfRedis(cfg *client.Config) { cfg.Policies = []client.Policy{{Prefix: key, NoRedis: true}} }

func (p *pool) awaitCalm() {
	p.t.Helper()
	time.Sleep(surveyEvery)
	var clients []*process
	for _, s := range p.seats {
		if !s.client().leaving.Load() {
			clients = append(clients, s.client())
		}
	}
	if !awaitCalm(clients...) {
		for _, c := range clients {
			p.t.Logf("client %d: %d unsettled, %+v", c.ID, c.Cache.Stats().Unsettled, c.Cache.Stats().Nodes)
		}
		require.FailNow(p.t, "the pool is not calm")
	}
}

// copies lists what each tier holds, with "" for nothing.
func (p *pool) copies() []string {
	held := p.held(key)
	return held[:len(p.nodes())]
}

func (p *pool) assertEverywhere(value string) {
	p.t.Helper()
	assert.Equal(p.t, slices.Repeat([]string{value}, len(p.nodes())), p.copies())
}

func (c *process) trySet(value string) error {
	return c.Cache.Set(c.pool.t.Context(), &memcache.Item{Key: key, Value: []byte(value)})
}

func (c *process) set(value string) {
	c.pool.t.Helper()
	assert.NoError(c.pool.t, c.trySet(value))
}

func (c *process) remove() {
	c.pool.t.Helper()
	if err := c.Cache.Delete(c.pool.t.Context(), key); !errors.Is(err, memcache.ErrCacheMiss) {
		assert.NoError(c.pool.t, err)
	}
}

// read describes a Get: "v from master", "miss" or an error.
func (c *process) read() string {
	r, err := c.Cache.Get(c.pool.t.Context(), key)
	switch {
	case errors.Is(err, memcache.ErrCacheMiss):
		return "miss"
	case err != nil:
		return err.Error()
	}
	return fmt.Sprintf("%s from %s", r.Value, r.Source)
}

// lose cuts links, and returns once c knows. Its later writes there are never sent.
func (c *process) lose(nodes ...history.Node) {
	for _, n := range nodes {
		c.link(n).Cut()
	}
	_ = c.Cache.Ping(c.pool.t.Context()) // only its effect matters
}

// hold stops c's next request that contains text. arrived is closed once it has.
func (c *process) hold(n history.Node, text string) (arrived <-chan struct{}, release func()) {
	stopped, released := make(chan struct{}), make(chan struct{})
	c.link(n).Trap(simnet.Trap{Text: text, Before: func() {
		close(stopped)
		<-released
	}})
	release = sync.OnceFunc(func() { close(released) })
	c.pool.t.Cleanup(release)
	return stopped, release
}

func (p *pool) await(event <-chan struct{}) {
	p.t.Helper()
	select {
	case <-event:
	case <-time.After(patience):
		require.FailNow(p.t, "the event never came")
	}
}

func (p *pool) awaitThat(holds func() bool) {
	p.t.Helper()
	for began := time.Now(); !holds(); time.Sleep(timeout / 10) {
		require.Less(p.t, time.Since(began), patience, "the state never came")
	}
}

// inBackground starts work, and lets it reach the servers that are not held up.
func inBackground(work func()) (done <-chan struct{}) {
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		work()
	}()
	time.Sleep(5 * time.Millisecond)
	return finished
}

// stall holds up c's next request to n that contains text for five timeouts, as when its goroutine
// gets no CPU. Its requests to the other tiers go on, since a stalled filler keeps it from travelling alone.
func (c *process) stall(n history.Node, text string) {
	for _, text := range []string{"filler:stalled", text} {
		c.link(n).Trap(simnet.Trap{Text: text, Before: func() { time.Sleep(bound) }})
	}
	c.pool.t.Cleanup(func() { time.Sleep(bound) })
	inBackground(func() { _ = c.Cache.Set(context.Background(), &memcache.Item{Key: "filler:stalled"}) })
}
