package infra

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
	"github.com/twinring/twinring/stock"
)

func TestRedisPassword(t *testing.T) {
	t.Parallel()
	const password = "p@ss/w:rd#?, 100%"
	r := rig.New(t, rig.Single())
	require.NoError(t, r.PlainRedis().ConfigSet(t.Context(), "requirepass", password).Err())

	for login, cause := range map[string]string{"": "NOAUTH", ":hunter2@": "WRONGPASS", "nobody:hunter2@": "WRONGPASS"} {
		c := r.Client(patient, redisAt("redis://"+login+r.Redis.Addr()))
		set(t, c, "k", "v")
		requireValue(t, c, "k", "v", client.Master)
		rig.AwaitState(t, c, "redis", client.Down)
		assert.Contains(t, node(c, "redis").Cause, cause)
		assert.NotContains(t, node(c, "redis").Cause, "hunter2")
		require.NoError(t, c.Close())
	}

	c := r.Client(patient, redisAt("redis://"+url.UserPassword("", password).String()+"@"+r.Redis.Addr()+"/2"))
	requireEveryTierServes(t, c, r.Cluster)
}

// documentedACL returns the reference's ACL SETUSER commands for some of its uses.
func documentedACL(t *testing.T, uses ...string) (commands [][]any) {
	t.Helper()
	page, err := os.ReadFile("../../docs/reference.md")
	require.NoError(t, err)
	for _, use := range uses {
		found := regexp.MustCompile(`(?m)^ *# ` + use + `.*\n *(ACL SETUSER .*)`).FindStringSubmatch(string(page))
		require.NotNil(t, found, use)
		commands = append(commands, words(found[1]))
	}
	return commands
}

func words(line string) (command []any) {
	for word := range strings.FieldsSeq(line) {
		command = append(command, word)
	}
	return command
}

func grant(t *testing.T, acl [][]any, servers ...*testcluster.Server) {
	t.Helper()
	for _, s := range servers {
		for _, command := range acl {
			require.NoError(t, direct(t, s).Do(t.Context(), command...).Err())
		}
	}
}

func TestTheDocumentedACLIsEnough(t *testing.T) {
	t.Parallel()
	const login = "://twinring:PASSWORD@"
	usual := documentedACL(t, "Every client", "Bloom filters", "The local tier")
	t.Run("one server", func(t *testing.T) {
		t.Parallel()
		s := rig.New(t, testcluster.Options{Redis: true}).Redis
		grant(t, usual, s)
		useEverything(t, "redis"+login+s.Addr()+"/2?client_name=app")
		requireLocalTierHears(t, redisAt("redis"+login+s.Addr()+"?protocol=2"))
		grant(t, documentedACL(t, "Package stock"), s)
		rdb := closing(t, redis.NewClient(&redis.Options{Addr: s.Addr(), Username: "twinring", Password: "PASSWORD"}))
		useStock(t, stock.New(rdb))
		require.ErrorIs(t, stock.New(rdb, stock.WithReplicas(1, time.Millisecond)).Init(t.Context(), "phone", 1), stock.ErrNotReplicated)
		requireNothingWasRefused(t, s)
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		servers := testcluster.NewRedisCluster(t, 0).Primaries
		grant(t, slices.Concat(usual, documentedACL(t, "Cluster")), servers...)
		useEverything(t, "redis+cluster"+login+hosts(servers)+"?client_name=app")
		requireLocalTierHears(t, redisAt("redis+cluster"+login+hosts(servers)))
		requireNothingWasRefused(t, servers...)
	})
	t.Run("sentinel", func(t *testing.T) {
		t.Parallel()
		s := testcluster.NewSentinel(t)
		grant(t, usual, s.Primary)
		grant(t, documentedACL(t, "On each sentinel"), s.Sentinels...)
		useEverything(t, "redis+sentinel"+login+hosts(s.Sentinels)+"?client_name=app&master_name="+s.MasterName)
		requireLocalTierHears(t, redisAt("redis+sentinel"+login+hosts(s.Sentinels)+"?master_name="+s.MasterName))
		requireNothingWasRefused(t, append(s.Sentinels, s.Primary)...)
	})
}

// Users have given the release's ACL to their servers, and must not need to change it.
func TestTheReleasedACLIsStillEnough(t *testing.T) {
	t.Parallel()
	s := rig.New(t, testcluster.Options{Redis: true}).Redis
	grant(t, [][]any{words(`ACL SETUSER twinring on >PASSWORD ~twinring:* +ping +select +time +info +eval +get +set +del +unlink +exists +scan
		+getrange +setrange +pttl +pexpire +hget +hgetall +hexists +hset +hsetnx +hdel +zadd +zrem +zcard +zscore +zrange +zrangebyscore
		+zremrangebyscore +getbit +setbit +expire +persist +rename`)}, s)
	useEverything(t, "redis://twinring:PASSWORD@"+s.Addr())
	refusals := direct(t, s).ACLLog(t.Context(), 100).Val()
	require.Len(t, refusals, 1)
	assert.Equal(t, "evalsha", refusals[0].Object)
	assert.Less(t, refusals[0].Count, int64(20), "each client and each filter finds out once")

	var log strings.Builder // read only once the client is closed
	c := rings(t).Client(patient, keepLocally, redisAt("redis://twinring:PASSWORD@"+s.Addr()), func(cfg *client.Config) { cfg.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
	set(t, c, "k", "v")
	requireValue(t, c, "k", "v", client.Master)
	requireValue(t, c, "k", "v", client.Local)
	assert.Equal(t, client.Up, node(c, "redis").State)
	assert.Empty(t, node(c, "redis").Degraded)
	require.NoError(t, c.Close())
	assert.Equal(t, 1, strings.Count(log.String(), "does not allow messages"))
}

// useEverything has clients of new rings run each of their commands and scripts on a Redis.
func useEverything(t *testing.T, url string) {
	t.Helper()
	ctx, r := t.Context(), rings(t)
	settings := func(cfg *client.Config) {
		cfg.RedisURL, cfg.Timeout = url, timeout
		cfg.Policies = []client.Policy{{Prefix: "row:", FilterCapacity: 100}}
	}
	requireJournalIsShared(t, r, settings)

	c := r.Client(settings)
	awaitAllUp(t, c)
	require.NoError(t, c.Add(ctx, &memcache.Item{Key: "n", Value: []byte("1"), Expiration: 60}))
	require.NoError(t, c.Touch(ctx, "n", 120))
	require.NoError(t, c.Append(ctx, &memcache.Item{Key: "n", Value: []byte("0")}))
	_, err := c.Fetch(ctx, "failing", time.Minute, func(context.Context) ([]byte, error) { return nil, os.ErrClosed })
	require.ErrorIs(t, err, os.ErrClosed)
	_, _, err = c.Admin().Layouts(ctx)
	require.NoError(t, err)
	require.NoError(t, c.Filter("row:").Rebuild(ctx, func(yield func(string, error) bool) { yield("row:1", nil) }))
	require.NoError(t, c.Filter("row:").Add(ctx, "row:2"))
	_, err = c.Fetch(ctx, "row:3", time.Minute, func(context.Context) ([]byte, error) { return []byte("v"), nil })
	require.ErrorIs(t, err, client.ErrNotFound)
	require.NoError(t, c.Ping(ctx))
	require.NoError(t, c.FlushAll(ctx))
	requireEveryTierServes(t, c, r.Cluster)
	requireOneLoad(t, c, r.Client(settings))
}

func requireNothingWasRefused(t *testing.T, servers ...*testcluster.Server) {
	t.Helper()
	for _, s := range servers {
		refusals, err := direct(t, s).ACLLog(t.Context(), 100).Result()
		require.NoError(t, err)
		var refused []string
		for _, refusal := range refusals {
			refused = append(refused, fmt.Sprint(refusal.Reason, " ", refusal.Object))
		}
		// Newer servers list go-redis's attempt to name itself, which does no harm.
		assert.Empty(t, slices.DeleteFunc(refused, func(what string) bool { return what == "command client|setinfo" }))
	}
}

func TestAUserWhoCannotWriteIsReportedAndNotReliedOn(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Single())
	admin := r.PlainRedis()
	require.NoError(t, admin.Do(t.Context(), "acl", "setuser", "reader", "on", ">pw", "~*", "+@all", "-@write").Err())
	c := r.Client(patient, redisAt("redis://reader:pw@"+r.Redis.Addr()))

	set(t, c, "k", "private value")

	requireValue(t, c, "k", "private value", client.Master)
	rig.AwaitState(t, c, "redis", client.Down)
	assert.Regexp(t, "NOPERM|can't run this command", node(c, "redis").Cause)
	assert.NotContains(t, node(c, "redis").Cause, "private value")
	require.NoError(t, admin.Do(t.Context(), "acl", "setuser", "reader", "+@write").Err())
	requireRedisCaughtUp(t, c, r, map[string]string{"k": "private value"})
}

func TestARedisThatQuotesThePasswordBackDoesNotLeakIt(t *testing.T) {
	t.Parallel()
	var log transcript
	r := rig.New(t, testcluster.Options{Masters: 1, Redis: true, RedisArgs: []string{"--rename-command", "AUTH", "", "--rename-command", "HELLO", ""}})
	c := r.Client(patient, redisAt("redis://:hunter2@"+r.Redis.Addr()), log.asLog, func(cfg *client.Config) {
		cfg.Policies = []client.Policy{{FilterCapacity: 100}}
	})
	require.False(t, c.Filter("k").Ready(t.Context()))
	time.Sleep(timeout / 2) // for a probe, whose error replaces the first
	assert.Contains(t, node(c, "redis").Cause, "unknown command")
	assert.NotContains(t, node(c, "redis").Cause+log.String(), "hunter2")
}
