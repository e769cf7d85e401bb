package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/testcluster"
)

func TestStatsAndDoctorNameASlowServer(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, testcluster.Options{Masters: 1, Backups: 1, Redis: true})
	link, err := c.Backup[0].Link()
	require.NoError(t, err)
	link.SetDelay(75 * time.Millisecond)
	env := append(c.Env(), "TWINRING_BACKUP="+link.Addr(), "TWINRING_TIMEOUT=1s")

	stats := twinring(t, exitOK, env, "stats").stdout
	assert.Regexp(t, `! backup-0 is slow: it takes \d{3}\.\dms to answer`, stats)
	assert.NotContains(t, stats, "master-0 is slow")
	assert.Regexp(t, `WARNING backup-0 \S+ It takes \d{3}\.\dms to answer, where the timeout is 1s`, twinring(t, exitOK, env, "doctor").stdout)
}
