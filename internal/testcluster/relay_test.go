package testcluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func linked(t *testing.T) (*Server, Link) {
	t.Helper()
	s := New(t, Options{Masters: 1}).Master[0]
	l, err := s.Link()
	require.NoError(t, err)
	return s, l
}

// awaitLoss waits until n connections have lost something to the link.
func awaitLoss(t *testing.T, link Link, n int) {
	t.Helper()
	l, ok := link.(*relay)
	require.True(t, ok)
	require.Eventually(t, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		losers := 0
		for f := range l.flows {
			if f.lost != [2]bool{} {
				losers++
			}
		}
		return losers == n
	}, patience, time.Millisecond)
}

func TestCutDropsTrafficOnOneLinkOnly(t *testing.T) {
	t.Parallel()
	s, l := linked(t)
	other, err := s.Link()
	require.NoError(t, err)
	store(t, s)
	busy, idle := dial(t, l.Addr()), dial(t, l.Addr())
	busy.requireAnswers()
	idle.requireAnswers()

	l.Cut()
	late := dial(t, l.Addr())
	for _, c := range []*client{busy, late} {
		c.send("delete k")
		c.requireSilent()
	}
	dial(t, other.Addr()).requireAnswers()
	awaitLoss(t, l, 2)

	l.Heal()
	busy.requireClosed()
	late.requireClosed()
	idle.requireAnswers()
	dial(t, l.Addr()).requireAnswers()
	assert.True(t, holds(t, s), "a dropped request must never arrive")
}

func TestCutHidesTheServersDeath(t *testing.T) {
	t.Parallel()
	s, l := linked(t)
	c := dial(t, l.Addr())
	c.requireAnswers()

	l.Cut()
	require.NoError(t, s.Kill())
	c.requireSilent()
	l.Heal()
	c.requireClosed()
}

func TestDropRepliesLetsRequestsThrough(t *testing.T) {
	t.Parallel()
	s, l := linked(t)
	l.DropReplies()
	c := dial(t, l.Addr())
	c.send("set k 0 0 1\r\nv")
	c.requireSilent()
	awaitLoss(t, l, 1)
	assert.True(t, holds(t, s))

	l.Heal()
	c.requireClosed()
}

func TestLinkToDeadServerHangsUp(t *testing.T) {
	t.Parallel()
	s, l := linked(t)
	c := dial(t, l.Addr())
	c.requireAnswers()

	require.NoError(t, s.Kill())
	c.requireClosed()
	dial(t, l.Addr()).requireClosed()

	require.NoError(t, s.Restart())
	dial(t, l.Addr()).requireAnswers()
}

func TestDelaysOverlap(t *testing.T) {
	t.Parallel()
	const delay, calls = 200 * time.Millisecond, 100
	_, l := linked(t)
	l.SetDelay(delay)
	c := dial(t, l.Addr())

	start := time.Now()
	for range calls {
		c.send("version")
		time.Sleep(time.Millisecond) // so that each is a packet of its own
	}
	c.line()
	assert.GreaterOrEqual(t, time.Since(start), 2*delay)
	for range calls - 1 {
		c.line()
	}
	assert.Less(t, time.Since(start), calls*delay/2)
}

func TestDelayedRequestOutlivesItsSender(t *testing.T) {
	t.Parallel()
	s, l := linked(t)
	l.SetDelay(50 * time.Millisecond)
	c := dial(t, l.Addr())
	c.send("set k 0 0 1\r\nv")
	require.NoError(t, c.conn.Close())
	assert.NoError(t, await(func() error { return s.expect("get k", "VALUE") }))
}
