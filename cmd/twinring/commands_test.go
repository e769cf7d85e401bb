package main

import (
	"bufio"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

func TestStatsWatchesTheHitRate(t *testing.T) {
	t.Parallel()
	c := smallCluster(t)
	master := plain(c.Master[0].Addr())
	fill(t, master, 900)
	read := func(from, to int) {
		var keys []string
		for i := from; i < to; i++ {
			keys = append(keys, keyN(i))
		}
		_, err := master.GetMulti(keys)
		require.NoError(t, err)
	}
	read(0, 1000)
	assert.Regexp(t, `master-0 \S+ +up +0 +\S+ +900 .* 90\.0% +0 +[\d.]+ms\n`, twinring(t, exitOK, c.Env(), "stats").stdout)
	assert.Contains(t, twinring(t, exitOK, c.Env(), "stats", "--low-hit-rate=95").stdout, "master-0 has a low hit rate")

	watch := command(t, c.Env(), "stats", "--watch", "--interval=200ms", "--json")
	stdout, err := watch.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, watch.Start())
	lines := bufio.NewScanner(stdout)
	require.True(t, lines.Scan())
	read(900, 1100)
	for i := 0; !strings.Contains(lines.Text(), `"interval":{"gets":200,"hits":0,"hit_rate":0,"evictions":0},"low_hit_rate":true`); i++ {
		require.True(t, lines.Scan() && i < 50, lines.Text())
	}
	require.NoError(t, c.Backup[0].Kill())
	for i := 0; !strings.Contains(lines.Text(), `"state":"down"`); i++ {
		require.True(t, lines.Scan() && i < 50, lines.Text())
	}
	require.NoError(t, watch.Process.Signal(os.Interrupt))
	_ = watch.Wait()
	assert.Equal(t, exitFound, watch.ProcessState.ExitCode())
}

func TestExplainComparesTheHomesAndPrintsSafely(t *testing.T) {
	t.Parallel()
	const key, value = "k\u009b\u202e\xff", "\x1b[2J\nsecret"
	c := smallCluster(t)
	tw := connect(t, c, client.Config{})
	require.NoError(t, tw.Set(t.Context(), &memcache.Item{Key: key, Value: []byte(value), Flags: 7, Expiration: 3600}))
	require.NoError(t, tw.Close()) // or its settling may mend the differences made below

	text := twinring(t, exitOK, c.Env(), "explain", key).stdout
	assert.Contains(t, text, `Key "k\u009b\u202e\xff"`)
	assert.Equal(t, 3, strings.Count(text, `"\x1b[2J\nsecret"`), text)
	assert.Regexp(t, `redis +up +value +(59m\d+s|1h0m0s) +7 +11 `, text)
	assert.Contains(t, twinring(t, exitOK, c.Env(), "explain", key, "--json").stdout, `"key":"k\u009b\u202e`)
	assert.NotContains(t, twinring(t, exitOK, c.Env(), "explain", key, "--bytes=0").stdout, "secret")

	master := plain(c.Master[0].Addr())
	require.NoError(t, master.Touch(key, 60))
	assert.Contains(t, twinring(t, exitFound, c.Env(), "explain", key).stdout, "different TTLs")
	require.NoError(t, master.Set(item(key, "other")))
	assert.Contains(t, twinring(t, exitFound, c.Env(), "explain", key).stdout, "different values")
	require.NoError(t, master.Set(item("legacy", "v")))
	assert.Contains(t, twinring(t, exitFound, c.Env(), "explain", "legacy").stdout, "Verdict: missing. backup-0 lacks")
	require.NoError(t, c.Backup[0].Kill())
	assert.Contains(t, twinring(t, exitFailed, c.Env(), "explain", "legacy").stdout, "Verdict: unknown. backup-0")
}

func TestSyncFillsWhatIsMissing(t *testing.T) {
	t.Parallel()
	c := smallCluster(t)
	master, backup := plain(c.Master[0].Addr()), plain(c.Backup[0].Addr())
	fill(t, master, 300)
	require.NoError(t, master.Touch(keyN(1), 600))
	require.NoError(t, backup.Set(item(keyN(0), "newer")))
	assert.Contains(t, diagnose(t, exitOK, c.Env()...), "warning thin-ring backup ring")

	assert.Contains(t, twinring(t, exitOK, c.Env(), "sync", "--from=master", "--to=backup", "--dry-run").stdout, "Would copy 299 keys")
	_, err := backup.Get(keyN(1))
	require.ErrorIs(t, err, memcache.ErrCacheMiss)

	for to, want := range map[string]client.SyncReport{"backup": {Copied: 299, Present: 1}, "redis": {Copied: 300}} {
		assert.Equal(t, want, decode[client.SyncReport](t, twinring(t, exitOK, c.Env(), "sync", "--from=master", "--to="+to, "--json").stdout))
	}
	twinring(t, exitOK, c.Env(), "explain", keyN(1))
	kept, err := backup.Get(keyN(0))
	require.NoError(t, err)
	assert.Equal(t, "newer", string(kept.Value))

	require.NoError(t, c.Backup[0].Kill())
	assert.Contains(t, twinring(t, exitFailed, c.Env(), "sync", "--from=master", "--to=backup").stderr, "is down, so nothing was copied")
}

// memcached keeps an item lock while a listing waits for its reader.
func TestASlowSyncDoesNotStallItsSource(t *testing.T) {
	t.Parallel()
	const keys = 40_000 // more than the socket buffers hold
	c, padding := smallCluster(t), strings.Repeat("/", 200)
	var sets, gets strings.Builder
	for i := range keys {
		sets.WriteString("set " + keyN(i) + padding + " 0 0 1 noreply\r\nv\r\n")
		gets.WriteString("touch " + keyN(i) + padding + " 0 noreply\r\n")
	}
	source := dial(t, c.Master[0].Addr())
	require.Equal(t, "MN", source.ask(sets.String()+"mn"))

	slow := command(t, c.Env(), "sync", "--from=master", "--to=backup", "--rate=20")
	var said strings.Builder
	slow.Stderr = &said
	require.NoError(t, slow.Start())
	tw := connect(t, c, client.Config{Observer: true})
	require.Eventually(t, func() bool {
		stats, _, err := tw.Admin().ServerStats(t.Context(), "backup-0")
		return err == nil && len(stats["curr_items"]) > 1
	}, patience, tick)
	assert.Equal(t, "MN", source.ask(gets.String()+"mn"))

	require.NoError(t, slow.Process.Signal(os.Interrupt))
	_ = slow.Wait()
	assert.Equal(t, exitFailed, slow.ProcessState.ExitCode())
	assert.Contains(t, said.String(), "interrupted")
}

func TestSyncUnderTrafficKeepsWritesAndDeletes(t *testing.T) {
	t.Parallel()
	const keys = 1000
	c := smallCluster(t)
	fill(t, plain(c.Master[0].Addr()), keys)
	tw, backup := connect(t, c, client.Config{}), plain(c.Backup[0].Addr())
	var traffic sync.WaitGroup
	traffic.Go(func() {
		assert.Eventually(t, func() bool {
			stats, _, err := tw.Admin().ServerStats(t.Context(), "backup-0")
			return err == nil && stats["curr_items"] != "0"
		}, patience, tick)
		for i := 0; i < keys; i += 2 {
			assert.NoError(t, tw.Set(t.Context(), item(keyN(i), "new")))
			assert.NoError(t, tw.Delete(t.Context(), keyN(i+1)))
		}
	})
	defer traffic.Wait()
	twinring(t, exitOK, c.Env(), "sync", "--from=master", "--to=backup", "--rate=1000")
	traffic.Wait()
	for i := 0; i < keys; i += 2 {
		held, err := backup.GetMulti([]string{keyN(i), keyN(i + 1)})
		require.NoError(t, err)
		require.Len(t, held, 1)
		require.Equal(t, "new", string(held[keyN(i)].Value))
	}
}

func TestReadmitAsksFirst(t *testing.T) {
	t.Parallel()
	c := smallCluster(t)
	master := plain(c.Master[0].Addr())
	fill(t, master, 1)
	assert.Contains(t, twinring(t, exitOK, c.Env(), "readmit", "master-0", "--yes").stdout, "left alone")

	// The writer never reaches the node again, so it repairs nothing.
	link, err := c.Master[0].Link()
	require.NoError(t, err)
	writer, err := client.New(client.Config{Master: []string{link.Addr()}, RedisURL: c.Redis.Addr(), JournalLimit: 5, Timeout: timeout})
	require.NoError(t, err)
	defer writer.Close()
	link.Cut()
	fill(t, writer.Memcache(), 2)
	assert.Contains(t, diagnose(t, exitFound, c.Env()...), "warning repairing master-0")
	fill(t, writer.Memcache(), 8)
	require.NoError(t, writer.Close()) // or it may report its own overflow after the node is readmitted
	assert.Contains(t, diagnose(t, exitFound, c.Env()...), "problem overflowed master-0")

	answer := func(text string) outcome {
		cmd := command(t, c.Env(), "readmit", c.Master[0].Addr())
		cmd.Stdin = strings.NewReader(text)
		return finish(t, cmd)
	}
	for _, text := range []string{"", "n\n"} {
		o := answer(text)
		assert.Equal(t, exitFailed, o.code)
		assert.Contains(t, o.stderr, "Delete every item on master-0")
	}
	_, err = master.Get(keyN(0))
	require.NoError(t, err)

	assert.Contains(t, answer(" Y \n").stdout, "Emptied master-0")
	_, err = master.Get(keyN(0))
	require.ErrorIs(t, err, memcache.ErrCacheMiss)
	assert.NotContains(t, twinring(t, exitOK, c.Env(), "stats").stdout, "overflowed")
	assert.Contains(t, twinring(t, exitFailed, append(c.Env(), "TWINRING_REDIS_URL="), "readmit", "master-0", "-y").stderr, "restart master-0")
}

func TestReadmitCanTrustANodeThatRefusesAFlush(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, testcluster.Options{Masters: 1, Redis: true, MemcachedArgs: []string{"-F"}})
	link, err := c.Master[0].Link()
	require.NoError(t, err)
	writer, err := client.New(client.Config{Master: []string{link.Addr()}, RedisURL: c.Redis.Addr(), JournalLimit: 5, Timeout: timeout})
	require.NoError(t, err)
	link.Cut()
	fill(t, writer.Memcache(), 8)
	require.NoError(t, writer.Close())

	assert.Contains(t, twinring(t, exitFailed, c.Env(), "readmit", "master-0", "-y").stderr, "does not allow flush_all")
	assert.Contains(t, twinring(t, exitOK, c.Env(), "readmit", "master-0", "-y", "--already-empty").stdout, "Clients read master-0 again")
	assert.NotContains(t, twinring(t, exitOK, c.Env(), "stats").stdout, "overflowed")
}
