package integration

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
)

func TestEachChangeOfStateIsLoggedOnceHoweverManyCallsSeeIt(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		var log logbook
		c, keys := p.linked(log.install), names(500)
		c.cut(p.M)
		together(len(keys), func(i int) { _ = c.Ping(t.Context()) })
		c.setAll(keys, "v")
		throughout(2*timeout, func() { c.read("k0") }) // several probes fail meanwhile
		c.heal(p.M)
		awaitEqual(t, 1, func() int { return log.count(`node is up" node=master-0`) })
		assert.Equal(t,
			[]string{`WARN msg="twinring: node is down" node=master-0`, `INFO msg="twinring: node is repairing" node=master-0`, `INFO msg="twinring: node is up" node=master-0`},
			regexp.MustCompile(`\w+ msg=".*?" node=master-0`).FindAllString(log.String(), -1))
	})
}

func TestPasswordsAndValuesReachNoErrorLogOrStatus(t *testing.T) {
	p := single(t)
	const password, value = "hunter2-password", "private-value"
	ctx := t.Context()
	var log logbook
	allow := func(rules ...any) {
		require.NoError(t, p.rdb.Do(ctx, append([]any{"acl", "setuser", "app"}, rules...)...).Err())
	}
	allow("on", ">"+password, "~*", "+@all")
	login := func(password string) *caller {
		return p.linked(log.install, func(cfg *client.Config) {
			cfg.RedisURL = strings.Replace(cfg.RedisURL, "//", "//app:"+password+"@", 1)
		})
	}
	exercise := func(c *caller) {
		for _, text := range []string{value, strings.Repeat(value, 100_000)} {
			for _, write := range c.writes() {
				fmt.Fprintln(&log, c.Set(ctx, item("k", value, 0)), write(item("k", text, 0)), errorOf(c.Get(ctx, "k")))
			}
		}
		fmt.Fprintln(&log, c.FlushAll(ctx), c.Ping(ctx), c.Stats().Nodes)
	}
	c := login(password)
	exercise(c)
	exercise(login(password + "-mistyped"))
	allow("-set")
	exercise(c)
	c.links[p.M].DropReplies()
	p.kill(p.B, p.Redis)
	exercise(c)

	for _, trouble := range []string{"WRONGPASS", "NOPERM", "too large", "non-numeric", "unavailable"} {
		assert.Positive(t, log.count(trouble), trouble)
	}
	assert.NotContains(t, log.String(), password)
	assert.NotContains(t, log.String(), value)
}

func TestALoadedValueThatCannotBeCachedIsCountedAndLoggedOnce(t *testing.T) {
	var log logbook
	c := single(t).client(log.install)
	for range 3 {
		got, err := c.Fetch(t.Context(), "large", time.Hour, func(context.Context) ([]byte, error) { return make([]byte, 2<<20), nil })
		require.NoError(t, err)
		assert.Len(t, got.Value, 2<<20)
	}
	assert.EqualValues(t, 3, c.Stats().Policies["default"].RefusedFills)
	assert.Equal(t, 1, log.count("cannot be cached"))
	assert.Equal(t, 1, log.count("policy=default bytes=2097152"))
}
