//go:build extras

package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

func TestRingsBehindTwemproxyFailOverAndServeNoOldValue(t *testing.T) {
	p := single(t)
	master, backup := testcluster.NewTwemproxy(t, p.Master), testcluster.NewTwemproxy(t, p.Backup)
	c := p.client(func(cfg *client.Config) { cfg.Master, cfg.Backup = []string{master.Addr()}, []string{backup.Addr()} })
	requireBasics(t, p, c, func() { p.freeze(p.M) }, func() { p.thaw(p.M) })

	require.Error(t, c.FlushAll(t.Context()), "twemproxy has no flush_all")
	c.awaitCalm()
	c.set("kept", "old")

	p.kill(p.M) // the proxy lives on, and answers SERVER_ERROR
	assert.Equal(t, "old from backup", c.read("kept"))
	c.set("kept", "new")
}
