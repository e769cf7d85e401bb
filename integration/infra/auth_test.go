package infra

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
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

// documentedACL returns the reference's ACL SETUSER commands: the one that every
// client needs, then what a Bloom filter adds, then what a Cluster adds.
func documentedACL(t *testing.T) (commands [][]any) {
	t.Helper()
	page, err := os.ReadFile("../../docs/reference.md")
	require.NoError(t, err)
	for _, line := range regexp.MustCompile(`(?m)^ *ACL SETUSER .*`).FindAllString(string(page), -1) {
		var command []any
		for word := range strings.FieldsSeq(line) {
			command = append(command, word)
		}
		commands = append(commands, command)
	}
	require.Len(t, commands, 3)
	return commands
}

func TestTheDocumentedACLIsEnough(t *testing.T) {
	t.Parallel()
	t.Run("one server", func(t *testing.T) {
		t.Parallel()
		s := rig.New(t, testcluster.Options{Redis: true}).Redis
		useEverythingUnderACL(t, "redis", documentedACL(t)[:2], s)
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		useEverythingUnderACL(t, "redis+cluster", documentedACL(t), testcluster.NewRedisCluster(t, 0).Primaries...)
	})
}

func useEverythingUnderACL(t *testing.T, scheme string, acl [][]any, servers ...*testcluster.Server) {
	t.Helper()
	ctx, r := t.Context(), rings(t)
	for _, s := range servers {
		for _, command := range acl {
			require.NoError(t, direct(t, s).Do(ctx, command...).Err())
		}
	}
	settings := func(cfg *client.Config) {
		cfg.RedisURL, cfg.Timeout = scheme+"://twinring:PASSWORD@"+hosts(servers), timeout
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

	for _, s := range servers {
		refusals, err := direct(t, s).ACLLog(ctx, 100).Result()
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
