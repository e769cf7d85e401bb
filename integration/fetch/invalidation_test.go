package fetch

import (
	"context"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
)

var kept = client.Policy{LocalTTL: time.Hour}

// keep leaves c with a local copy of each key, whose value is 1.
func keep(t *testing.T, c *client.Client, keys ...string) {
	t.Helper()
	items := make([]*memcache.Item, len(keys))
	for i, key := range keys {
		items[i] = &memcache.Item{Key: key, Value: []byte("1")}
	}
	require.NoError(t, c.SetMulti(t.Context(), items))
	_, err := c.GetMulti(t.Context(), keys)
	require.NoError(t, err)
	require.Equal(t, "1 from local", describe(t, c, keys[0]))
}

func describe(t *testing.T, c *client.Client, key string) string {
	r, err := c.Get(t.Context(), key)
	if err != nil {
		return "nothing"
	}
	return string(r.Value) + " from " + r.Source.String()
}

func TestTheLocalTierHearsOfEveryKindOfWriteWithinATimeout(t *testing.T) {
	ctx, two := context.Background(), &memcache.Item{Key: "k", Value: []byte("2")}
	for name, c := range map[string]struct {
		write func(z *client.Client)
		want  string
	}{
		"Set":       {func(z *client.Client) { _ = z.Set(ctx, two) }, "2 from master"},
		"drop-in":   {func(z *client.Client) { _ = z.Memcache().Set(two) }, "2 from master"},
		"SetMulti":  {func(z *client.Client) { _ = z.SetMulti(ctx, []*memcache.Item{two}) }, "2 from master"},
		"Append":    {func(z *client.Client) { _ = z.Append(ctx, two) }, "12 from master"},
		"Increment": {func(z *client.Client) { _, _ = z.Increment(ctx, "k", 1) }, "2 from master"},
		"Update": {func(z *client.Client) {
			_, _ = z.Update(ctx, "k", 0, func([]byte, bool) ([]byte, error) { return two.Value, nil })
		}, "2 from master"},
		"Delete":      {func(z *client.Client) { _ = z.Delete(ctx, "k") }, "nothing"},
		"DeleteMulti": {func(z *client.Client) { _ = z.DeleteMulti(ctx, []string{"k"}) }, "nothing"},
		"FlushAll":    {func(z *client.Client) { _ = z.FlushAll(ctx) }, "nothing"},
		"too large":   {func(z *client.Client) { _ = z.Set(ctx, &memcache.Item{Key: "k", Value: make([]byte, 2<<20)}) }, "nothing"},
		"expiring":    {func(z *client.Client) { _ = z.Touch(ctx, "k", -1) }, "nothing"},
		"closing":     {func(z *client.Client) { _, _, _ = z.Delete(ctx, "other"), z.Set(ctx, two), z.Close() }, "2 from master"},
		"Touch":       {func(z *client.Client) { _ = z.Touch(ctx, "k", 60) }, "1 from local"},
		"refused Add": {func(z *client.Client) { _ = z.Add(ctx, two) }, "1 from local"},
		"another key": {func(z *client.Client) { _ = z.Delete(ctx, "k\u00a0other") }, "1 from local"},
	} {
		for writer, policy := range map[string]client.Policy{"with a local tier": kept, "without": {}} {
			t.Run(name+" "+writer, func(t *testing.T) {
				simulated(t, func(t *testing.T, p *pool) {
					a := p.client(kept)
					keep(t, a, "k")
					c.write(p.client(policy))
					time.Sleep(timeout)
					assert.Equal(t, c.want, describe(t, a, "k"))
				})
			})
		}
	}
}

func TestAWriterThatWasRunningLearnsOfALocalTier(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		z, a := p.client(), p.client(kept)
		keep(t, a, "k")
		time.Sleep(35 * time.Second)
		set(t, z, "k", "2")
		time.Sleep(timeout / 10)
		assert.Equal(t, "2 from master", describe(t, a, "k"))
	})
}

func TestALostMessageCostsTheLocalTTLAndListeningResumes(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		brief := client.Policy{LocalTTL: 5 * time.Second}
		a, links := p.LinkedClient(with(brief))
		z := p.client(brief)
		keep(t, a, "k")
		links[p.Redis].Cut()
		set(t, z, "k", "2")
		time.Sleep(timeout)
		assert.Equal(t, "1 from local", describe(t, a, "k"))
		time.Sleep(brief.LocalTTL)
		assert.Equal(t, "2 from master", describe(t, a, "k"))

		links[p.Redis].Heal()
		time.Sleep(time.Minute)
		keep(t, a, "k")
		set(t, z, "k", "3")
		time.Sleep(timeout)
		assert.Equal(t, "3 from master", describe(t, a, "k"))
	})
}

func TestAReadThatAMessageOvertakesLeavesNoCopy(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		a, links := p.LinkedClient(with(kept))
		z := p.client(kept)
		set(t, a, "k", "1")
		links[p.master].SetDelay(timeout / 4)
		reading := start(t.Context(), a, "k", forbidden(t))
		time.Sleep(timeout/4 + time.Millisecond) // the reply is on its way
		set(t, z, "k", "2")
		reading().is(t, "1", client.Master)
		assert.Equal(t, "2 from master", describe(t, a, "k"))
	})
}

// Clients of different releases must agree on these bytes.
func TestMessagesOfVersion1AreFewAndOnlyForKeysThatAreKept(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		policy := client.Policy{Prefix: "kept:", LocalTTL: time.Hour}
		a, rdb := p.client(policy), p.PlainRedis()
		subscription := rdb.Subscribe(t.Context(), "twinring:local1")
		defer subscription.Close()
		heard := func() (messages []string) {
			for {
				reply, err := subscription.ReceiveTimeout(t.Context(), 2*timeout)
				if message, ok := reply.(*redis.Message); ok {
					messages = append(messages, message.Payload[26:])
				} else if err != nil {
					return messages
				}
			}
		}
		set(t, a, "other", "v")
		assert.Empty(t, heard())
		for range 100 {
			set(t, a, "kept:k", "v")
		}
		assert.Equal(t, []string{" keys kept:k", " keys kept:k"}, heard())
		require.NoError(t, a.FlushAll(t.Context()))
		assert.Equal(t, []string{" all"}, heard())

		keep(t, a, "kept:a", "kept:b", "kept:c")
		for _, message := range []string{"", "Z", "Z later kept:c", "Z keys  other kept:a \x00 kept:b"} {
			require.NoError(t, rdb.Publish(t.Context(), "twinring:local1", message).Err())
		}
		time.Sleep(timeout)
		assert.Equal(t, []string{"1 from master", "1 from master", "1 from local"}, []string{describe(t, a, "kept:a"), describe(t, a, "kept:b"), describe(t, a, "kept:c")})
	})
}
