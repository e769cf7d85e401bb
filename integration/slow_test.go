package integration

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/testcluster"
)

// Writes that land on one tier long after they have landed on the others.

// stall holds c's next set of "k" on its way to one ring, as when its goroutine gets no CPU. The other
// tiers get it at once, since a stalled filler keeps it from travelling alone.
func (c *caller) stall(tp *tap, to addressed) (release func()) {
	filler, set := tp.gate(c.t, to, "ms filler"), tp.gate(c.t, to, "ms k")
	var sending sync.WaitGroup
	c.t.Cleanup(sending.Wait)
	sending.Go(func() { _ = c.Set(context.Background(), item("filler", "", 0)) })
	filler.await()
	return func() {
		set.await()
		filler.open()
		set.open()
	}
}

func fillers(n int) (keys []string) {
	for i := range n {
		keys = append(keys, "filler"+strconv.Itoa(i))
	}
	return keys
}

// queueSets slows c's link to one ring, and returns when the other has taken every set.
func (p *pool) queueSets(c *caller, slow, other *server, keys []string, value string) {
	c.links[slow].SetDelay(timeout * 15 / 100)
	var sending sync.WaitGroup
	p.t.Cleanup(sending.Wait)
	for _, key := range keys {
		sending.Go(func() { c.set(key, value) })
		time.Sleep(timeout / 250) // all at once, they can stall a small machine for a timeout
	}
	require.True(p.t, waitFor(func() bool { return !slices.Contains(p.inspect(other, keys...), stored{value: miss}) }))
}

// A gate holds one request back.
type gate struct {
	t       *testing.T
	reached chan struct{}
	open    func()
}

// gate holds the next request that contains text, until it is opened or the test ends.
func (tp *tap) gate(t *testing.T, to addressed, text string) gate {
	reached, opened := make(chan struct{}), make(chan struct{})
	tp.before(to, text, func() {
		close(reached)
		select {
		case <-opened:
		case <-t.Context().Done():
		}
	})
	return gate{t, reached, func() { close(opened) }}
}

func (g gate) await() {
	g.t.Helper()
	select {
	case <-g.reached:
	case <-time.After(patience):
		require.FailNow(g.t, "the request never came")
	}
}

// startSet sets the key "k" in the background.
func (c *caller) startSet(value string) (wait func()) {
	var setting sync.WaitGroup
	setting.Go(func() { c.set("k", value) })
	c.t.Cleanup(setting.Wait)
	return setting.Wait
}

// aboutToReplay returns a client whose write of k=z missed the master, and which is
// held just before it takes the master's token. No later client can replay in its place.
func (p *pool) aboutToReplay(tp *tap) (z *caller, token gate) {
	z = p.linked(tp.install)
	z.lose(p.M, "master-0")
	z.set("k", "z")
	awaitEqual(p.t, 0, func() int { return z.Stats().Unsettled }) // settling would hide the fault
	token = tp.gate(p.t, z.links[p.M], "mg k")
	z.heal(p.M)
	token.await()
	return z, token
}

// endsEverywhere checks k once the clients have done all that they will.
func (p *pool) endsEverywhere(want string, clients ...*caller) {
	p.t.Helper()
	for _, c := range clients {
		c.awaitCalm()
	}
	for _, c := range clients {
		require.NoError(p.t, c.Close())
	}
	assert.Equal(p.t, slices.Repeat([]string{want}, len(p.Servers())), p.copies("k"))
}

func withAndWithoutRedis(t *testing.T, test func(t *testing.T, p *pool)) {
	t.Parallel()
	for name, redis := range map[string]bool{"with Redis": true, "without Redis": false} {
		t.Run(name, func(t *testing.T) { test(t, start(t, testcluster.Options{Masters: 1, Backups: 1, Redis: redis})) })
	}
}

// The race on delivery.confirm, with the swap before the acknowledgement.
func TestASetThatStallsOnItsWayIsNotUndoneByAReplay(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, p *pool) {
		z, token := p.aboutToReplay(newTap(t))
		tapA := newTap(t)
		a := p.client(tapA.install)
		release := a.stall(tapA, p.B)
		acknowledged := a.startSet("a")
		awaitEqual(t, "a", func() string { return p.holds(p.M, "k") })
		token.open()
		awaitEqual(t, "z", func() string { return p.holds(p.M, "k") })

		release()
		acknowledged()
		assert.Equal(t, "a", a.value("k"))
		p.endsEverywhere("a", a, z)
	})
}

// The same race, with the swap after the acknowledgement.
func TestASlowSetVoidsTheTokenThatAReplayHolds(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, p *pool) {
		tapA, tapZ := newTap(t), newTap(t)
		z, token := p.aboutToReplay(tapZ)
		a := p.client(tapA.install)
		toBackup, swap := tapA.gate(t, p.B, "ms k"), tapZ.gate(t, z.links[p.M], "cas k")
		acknowledged := a.startSet("a")
		awaitEqual(t, "a", func() string { return p.holds(p.M, "k") })
		token.open()
		swap.await()
		toBackup.open()
		acknowledged()

		swap.open()
		throughout(timeout, func() { require.Equal(t, "a", p.holds(p.M, "k")) })
		p.endsEverywhere("a", a, z)
	})
}

func TestRacingSetsAgreeThoughOneStallsOnItsWayToTheMaster(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, p *pool) {
		tapA := newTap(t)
		a, z := p.client(tapA.install), p.client()
		release := a.stall(tapA, p.M)
		acknowledged := a.startSet("a")
		awaitEqual(t, []string{miss, "a", "a"}[:len(p.Servers())], func() []string { return p.copies("k") })
		z.set("k", "z")
		z.awaitCalm()
		require.Equal(t, "z", p.holds(p.M, "k"), "z did not settle before a's write landed")

		release()
		acknowledged()
		assert.Less(t, took(func() { p.awaitEverywhere("k", "a") }), bound)
		p.endsEverywhere("a", a, z)
	})
}

func TestASetThatIsResentAfterAResetIsInDoubtAndRepaired(t *testing.T) {
	eachTier(t, func(t *testing.T, name string) {
		p, tapA := single(t), newTap(t)
		s, a, z := p.named(name), p.linked(tapA.install), p.client()
		a.set("k", "old")
		a.awaitCalm()
		firstCopy := make(chan string, 1)
		tapA.on(a.links[s], "delayed", func(request string) bool {
			firstCopy <- request
			a.links[s].Reset()
			return false
		})
		a.set("k", "delayed")
		require.Len(t, firstCopy, 1)
		z.set("k", "new")
		p.raw(s, <-firstCopy)
		require.Equal(t, "delayed", p.holds(s, "k"), "the first copy did not land")

		assert.Positive(t, a.node(name).MissedWrites)
		a.readsOnly("k", "new")
		p.endsEverywhere("new", a, z)
	})
}
