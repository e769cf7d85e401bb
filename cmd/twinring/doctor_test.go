package main

import (
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

// diagnose returns one line for each finding.
func diagnose(t *testing.T, code int, env ...string) (lines string) {
	t.Helper()
	for _, f := range decode[struct{ Findings []finding }](t, twinring(t, code, env, "doctor", "--json").stdout).Findings {
		lines += strings.Join([]string{f.Severity, f.Check, f.Subject, f.Message, f.Fix}, " ") + "\n"
	}
	return lines
}

func redisOf(t *testing.T, c *testcluster.Cluster) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: c.Redis.Addr()})
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func TestDoctorPassesASoundPoolAndChangesNothing(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, testcluster.Options{Masters: 2, Redis: true, RedisArgs: []string{"--maxmemory", "64mb", "--maxmemory-policy", "volatile-lru"}})
	master, backup := testcluster.NewMemcachedAt(t, "127.0.0.2", 0).Addr(), testcluster.NewMemcachedAt(t, "127.0.0.2", 0).Addr()
	env := append(c.Env(), "TWINRING_MASTER="+c.Master[0].Addr()+","+master)

	rotated := append(env, "TWINRING_BACKUP="+backup+","+c.Master[1].Addr())
	assert.Contains(t, twinring(t, exitOK, rotated, "doctor", "--strict").stdout, "0 problems, 0 warnings.")

	aligned := append(env, "TWINRING_BACKUP="+c.Master[1].Addr()+","+backup)
	assert.Regexp(t, `warning same-host host 127.0.0.2 .* about 50% of keys`, diagnose(t, exitOK, aligned...))
	twinring(t, exitFound, aligned, "doctor", "--strict")
	twinring(t, exitOK, aligned, "stats")
	twinring(t, exitOK, aligned, "explain", "key")
	assert.Equal(t, []string{}, redisOf(t, c).Keys(t.Context(), "*").Val())
}

func TestDoctorChecksSettingsAndMemcached(t *testing.T) {
	t.Parallel()
	assert.Regexp(t, `problem settings .*TWINRING_TIMEOUT`, diagnose(t, exitUsage, "TWINRING_TIMEOUT=soon"))

	odd, usual := testcluster.NewMemcachedAt(t, "127.0.0.1", 0, "-C", "-I", "2m", "-F", "-M", "-X"), testcluster.NewMemcachedAt(t, "127.0.0.1", 0)
	found := diagnose(t, exitFound, "TWINRING_MASTER="+odd.Addr()+","+usual.Addr(), "TWINRING_BAKUP=x")
	for _, want := range []string{
		"problem cas-disabled master-0", "1.0 MiB on master-1; 2.0 MiB on master-0", "no-flush master-0", "no-evictions master-0",
		"no-listing master-0", "unknown-variable settings TWINRING_BAKUP", "warning no-backup", "warning no-redis",
	} {
		assert.Contains(t, found, want)
	}
	assert.Contains(t, diagnose(t, exitFound, "TWINRING_MASTER="+usual.Addr(), "TWINRING_BACKUP=localhost:"+strconv.Itoa(usual.Port())), "problem same-server backup-0")
}

func TestDoctorTellsFrozenFromDeadFromRestarted(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, testcluster.Standard())
	tw := connect(t, c, client.Config{})
	require.Eventually(t, func() bool {
		_, inUse, _ := tw.Admin().Layouts(t.Context())
		return len(inUse) > 0
	}, patience, tick)
	assert.Contains(t, diagnose(t, exitFound, append(c.Env(), "TWINRING_PLACEMENT=dalli")...), "problem layouts-differ")

	require.NoError(t, c.Master[0].Freeze())
	require.NoError(t, c.Master[1].Kill())
	require.NoError(t, c.Backup[0].Restart())
	found := diagnose(t, exitFound, c.Env()...)
	assert.Regexp(t, `problem unreachable master-0 .* frozen`, found)
	assert.Regexp(t, `problem unreachable master-1 .* Nothing listens`, found)
	assert.Regexp(t, `warning restarted backup-0 .*twinring wait`, found)
	assert.NotRegexp(t, `backup-1 \(|layouts-differ`, found)
}

func TestDoctorChecksRedis(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, testcluster.Options{Masters: 1, Redis: true, RedisArgs: []string{"--maxmemory", "0"}})
	rdb := redisOf(t, c)
	assert.Contains(t, diagnose(t, exitOK, c.Env()...), "warning redis-no-limit")
	for _, step := range []struct {
		command []any
		want    string
	}{
		{[]any{"config", "set", "maxmemory", "1"}, `(?s)problem redis-refuses-writes .*Redis is full.*warning redis-no-eviction`},
		{[]any{"config", "set", "maxmemory", "64mb", "maxmemory-policy", "allkeys-lru"}, `problem redis-evicts-journal .* volatile-lru`},
		{[]any{"replicaof", "127.0.0.1", c.Master[0].Port()}, `problem .* This is a replica`},
		{[]any{"config", "set", "requirepass", "right"}, `problem unreachable redis .* password`},
	} {
		require.NoError(t, rdb.Do(t.Context(), step.command...).Err())
		assert.Regexp(t, step.want, diagnose(t, exitFound, c.Env()...))
	}
	o := twinring(t, exitFound, append(c.Env(), "TWINRING_REDIS_URL=redis://:hunter2@"+c.Redis.Addr()), "doctor")
	assert.Contains(t, o.stdout, "WRONGPASS")
	assert.NotContains(t, o.stdout, "hunter2")
	assert.Empty(t, o.stderr)
}

func TestDoctorSaysIfLocalTiersCannotHear(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, testcluster.Options{Masters: 1, Redis: true})
	local := append(c.Env(), "TWINRING_POLICY_DEFAULT=local_ttl=1s")
	assert.NotContains(t, diagnose(t, exitOK, local...), "no-messages")
	require.NoError(t, redisOf(t, c).Do(t.Context(), "acl", "setuser", "default", "resetchannels").Err())
	assert.Regexp(t, `warning no-messages redis .*twinring:local1`, diagnose(t, exitOK, local...))
	assert.NotContains(t, diagnose(t, exitOK, c.Env()...), "no-messages")
}

func TestDoctorChecksEachPrimaryOfACluster(t *testing.T) {
	t.Parallel()
	cluster := testcluster.NewRedisCluster(t, 0, "--maxmemory-policy", "allkeys-lfu")
	master, node := "TWINRING_MASTER="+testcluster.NewMemcachedAt(t, "127.0.0.1", 0).Addr(), cluster.Primaries[0].Addr()
	assert.Equal(t, 3, strings.Count(diagnose(t, exitFound, master, "TWINRING_REDIS_URL=redis+cluster://"+node), "redis-evicts-journal"))
	assert.Contains(t, diagnose(t, exitFound, master, "TWINRING_REDIS_URL=redis://"+node), "problem redis-mode")
	valkey := testcluster.ImitateValkey(t, cluster.Primaries[0])
	assert.Contains(t, diagnose(t, exitFound, master, "TWINRING_REDIS_URL=valkey://"+valkey), "problem redis-mode")
}

func TestDoctorListsWhatAProxyLacks(t *testing.T) {
	t.Parallel()
	proxy := testcluster.ImitateMemcached(t, testcluster.NewMemcachedAt(t, "127.0.0.1", 0), testcluster.Mcrouter)
	found := diagnose(t, exitOK, "TWINRING_MASTER="+proxy, "TWINRING_POLICY_X=prefix=a:")
	for _, check := range []string{"no-stats", "old-memcached", "no-listing", "no-flush"} {
		assert.Regexp(t, `warning `+check+` master-0 .*\(P\d`, found)
	}
	assert.Contains(t, found, "warning doubtful-setting settings TWINRING_POLICY_X")
}

func TestDoctorNamesAWrongPassword(t *testing.T) {
	t.Parallel()
	env := testcluster.NewSecured(t, testcluster.Options{Masters: 1}, testcluster.Security{Login: true, TLS: true}).Env()
	assert.NotContains(t, diagnose(t, exitOK, env...), "master-0")
	found := diagnose(t, exitFound, append(env, "TWINRING_PASSWORD=hunter2")...)
	assert.Regexp(t, `problem unreachable master-0 .* refused the user name or the password.* TWINRING_PASSWORD`, found)
	assert.NotContains(t, found, "hunter2")
}

func TestDoctorBlamesSentinelsAndNotRedis(t *testing.T) {
	t.Parallel()
	s := testcluster.NewSentinel(t)
	master := "TWINRING_MASTER=" + testcluster.NewMemcachedAt(t, "127.0.0.1", 0).Addr()
	url := "TWINRING_REDIS_URL=redis+sentinel://" + strings.Join(testcluster.Addrs(s.Sentinels), ",") + "?master_name="
	assert.Regexp(t, `problem sentinel .* Correct master_name`, diagnose(t, exitFound, master, url+"other"))

	require.NoError(t, s.Sentinels[0].Freeze())
	found := diagnose(t, exitOK, master, url+s.MasterName)
	assert.Regexp(t, `warning sentinel sentinel `+s.Sentinels[0].Addr()+` .* frozen`, found)
	assert.Equal(t, 1, strings.Count(found, "warning sentinel"))
	assert.NotRegexp(t, `unreachable|no-stats`, found)
}

func TestDoctorListsWhatRedisRefuses(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, testcluster.Options{Masters: 1, Redis: true, RedisArgs: []string{"--rename-command", "INFO", "", "--rename-command", "TIME", ""}})
	assert.Regexp(t, `(?s)warning no-stats redis .*warning no-time redis`, diagnose(t, exitOK, c.Env()...))
}
