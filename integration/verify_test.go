package integration

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
)

func (c *caller) verify(opts client.VerifyOptions) client.VerifyReport {
	c.t.Helper()
	report, err := c.Admin().Verify(c.t.Context(), opts)
	require.NoError(c.t, err)
	return report
}

func TestVerifyFindsAndRepairsEachKindOfWrongCopy(t *testing.T) {
	p := single(t)
	c := p.client(func(cfg *client.Config) {
		cfg.Policies = []client.Policy{{Name: "sessions", Prefix: "s:", NoRedis: true}, {Prefix: "alone:", NoBackup: true, NoRedis: true}}
	})
	c.setAll([]string{"right", "changed", "touched", "s:deleted", "alone:k"}, "old")
	c.setFor("expired", "old", 1)
	c.awaitCalm()
	time.Sleep(2 * time.Second)
	p.raw(p.M, "set changed 0 0 3\r\nnew\r\ntouch touched 600\r\ndelete s:deleted\r\nset added 0 0 3\r\nnew\r\n")

	report := c.verify(client.VerifyOptions{})
	assert.Equal(t, 4, report.Differing)
	for i := range report.Discrepancies {
		assert.NotEmpty(t, report.Discrepancies[i].Examples)
		report.Discrepancies[i].Examples = nil
	}
	assert.Equal(t, []client.Discrepancy{
		{Tier: client.Backup, Policy: "default", Differ: 2, Missing: 1},
		{Tier: client.Backup, Policy: "sessions", Outlive: 1},
		{Tier: client.Redis, Policy: "default", Differ: 2, Missing: 1},
	}, report.Discrepancies)
	assert.Equal(t, []string{"new", "old", "old"}, p.copies("changed"))
	assert.Equal(t, []int{6, 4}, []int{p.client().Stats().Verified.Compared, p.client().Stats().Verified.Differing})

	assert.Equal(t, 4, c.verify(client.VerifyOptions{Repair: true}).Differing)
	assert.Empty(t, c.verify(client.VerifyOptions{}).Discrepancies)
	assert.Equal(t, []string{"new", "new", "new"}, p.copies("changed"))
	assert.Equal(t, []string{"old", miss, miss}, p.copies("alone:k"))
	assert.Equal(t, []string{miss, miss, "old"}, p.copies("expired"), "which may still be served in an outage")
}

func TestVerifyRaisesNoFalseAlarmUnderTraffic(t *testing.T) {
	p, keys := single(t).busy(), names(300)
	a, z := p.client(), p.client()
	a.setAll(keys, "0")
	stop := inBackground(t, 8, func(n, round int) {
		c, key := []*caller{a, z}[n%2], keys[rand.IntN(1+rand.IntN(len(keys)))]
		switch rand.IntN(4) {
		case 0:
			c.remove(key)
		case 1:
			_, _ = c.Increment(t.Context(), key, 1) // it may be missing
		default:
			c.setFor(key, strconv.Itoa(round), int32(rand.IntN(2)*(2+rand.IntN(3))))
		}
	})
	verifier := p.client(observer)
	for range 3 {
		report := verifier.verify(client.VerifyOptions{})
		assert.Empty(t, report.Discrepancies)
		assert.Positive(t, report.Compared)
	}
	stop()
}

func TestACopyThatOutlivesAnEvictingMasterIsReportedButNotWrong(t *testing.T) {
	opts := rig.Single()
	opts.Backups, opts.MemcachedArgs = 0, []string{"-m", "4"}
	p := start(t, opts)
	c := p.client()
	value := string(make([]byte, 20_000))
	c.set("k", value)
	c.awaitCalm()
	var fill, remove strings.Builder
	for _, key := range names(400) {
		fmt.Fprintf(&fill, "set %s 0 0 %d noreply\r\n%s\r\n", key, len(value), value)
		fmt.Fprintf(&remove, "delete %s noreply\r\n", key)
	}
	p.raw(p.M, fill.String()+remove.String())
	report := c.verify(client.VerifyOptions{})
	assert.Zero(t, report.Differing)
	require.Len(t, report.Discrepancies, 1)
	assert.Positive(t, report.Discrepancies[0].Outlive)
}

func TestASampleComparesFewKeys(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client()
		c.setAll(names(2000), "v")
		assert.InDelta(t, 200, c.verify(client.VerifyOptions{Sample: 300}).Compared, 100)
		p.kill(p.B)
		_ = c.Ping(t.Context())
		_, err := c.Admin().Verify(t.Context(), client.VerifyOptions{})
		assert.ErrorContains(t, err, "backup-0 is down")
	})
}
