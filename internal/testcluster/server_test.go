package testcluster

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKillAndRestart(t *testing.T) {
	t.Parallel()
	c := New(t, Standard())
	require.Len(t, c.Servers(), 5)
	for _, s := range []*Server{c.Master[1], c.Redis} {
		store(t, s)
		conn := dial(t, s.Addr())

		require.NoError(t, s.Kill())
		require.NoError(t, s.Kill(), "a second kill does nothing")
		assert.ErrorIs(t, s.ping(), syscall.ECONNREFUSED)
		conn.requireClosed()
		assert.Error(t, s.Freeze())

		require.NoError(t, s.Restart())
		assert.False(t, holds(t, s))
	}
	assert.NoError(t, c.Master[0].ping())
}

func TestFreezeAndThaw(t *testing.T) {
	t.Parallel()
	s := New(t, Options{Masters: 1}).Master[0]
	store(t, s)
	conn := dial(t, s.Addr())

	require.NoError(t, s.Freeze())
	require.NoError(t, s.Freeze(), "a second freeze does nothing")
	conn.send("version")
	conn.requireSilent()

	require.NoError(t, s.Thaw())
	assert.Contains(t, conn.line(), "VERSION")
	assert.True(t, holds(t, s))

	require.NoError(t, s.Freeze())
	require.NoError(t, s.Restart(), "a frozen server can be restarted")
	assert.False(t, holds(t, s))
}
