package sidecar

import (
	"context"
	"fmt"
	"regexp"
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

// The budget holds a few of the values, so most are refused when they are first found, and read again.
func TestValuesThatFindNoRoomAreServedWholeFromEveryTier(t *testing.T) {
	for name, policy := range map[string]client.Policy{"plain": {}, "local": {LocalTTL: time.Hour}, "hedged": {Hedge: time.Microsecond}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, rig.Single())
			addr, c := serve(t, r, client.ServeOptions{MaxMemoryBytes: 4 << 20, MaxConns: 2}, policy)
			var sets, gets, want strings.Builder
			const keys = 40
			for i := range keys {
				value := strings.Repeat(fmt.Sprint(i%10), []int{10, 20_000, 30_000, 200_000}[i%4])
				fmt.Fprintf(&sets, "ms %d %d F%d q|%s|", i, len(value), i, value)
				fmt.Fprintf(&gets, "mg %d v f|mg %d s|", i, i)
				fmt.Fprintf(&want, "VA %d f%d|%s|HD s%d|", len(value), i, value, len(value))
			}
			require.Empty(t, ask(t, addr, sets.String()))
			for _, next := range []func() error{r.Master[0].Kill, r.Backup[0].Kill, r.Redis.Kill} {
				got := ask(t, addr, gets.String())
				require.Zero(t, strings.Compare(want.String(), got), "%d bytes: %.200s", len(got), got)
				require.NoError(t, next())
			}
			hits := uint64(0)
			for _, p := range c.Stats().Policies {
				for _, n := range p.Hits {
					hits += n
				}
			}
			assert.EqualValues(t, 3*2*keys, hits, "a value that is read again counts once")
		})
	}
}

func TestAStoresTokenWorksOnceAndNeverAcrossAFailover(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Single())
	addr, _ := serve(t, r, client.ServeOptions{})
	tokenOf := func(command string) string {
		found := regexp.MustCompile(`^HD c([1-9]\d*)\|$`).FindStringSubmatch(ask(t, addr, command))
		require.NotNil(t, found, command)
		return found[1]
	}
	swap := func(token string) string { return ask(t, addr, "ms k 1 T600 C"+token+"|5|") }
	for _, next := range []func() error{r.Master[0].Kill, r.Backup[0].Kill} {
		for _, command := range []string{"ms k 1 c|1|", "ms k 1 MR c|2|", "ms k 1 MA c|3|", "ma k c|", "mg k T600 c|", "md k q|ms k 1 ME c|4|", "md k q|ma k N0 c|"} {
			token := tokenOf(command)
			assert.Equal(t, "HD|EX|", swap(token)+swap(token), command)
		}
		assert.Regexp(t, `^HD t(59\d|600)\|$`, ask(t, addr, "mg k t|"))
		assert.Regexp(t, `^HD\|HD t(89\d|900)\|$`, ask(t, addr, "ma k T900|mg k t|"))
		token := tokenOf("ms k 1 T600 c|1|")
		require.NoError(t, next())
		assert.Regexp(t, `^VA 1 t(59\d|600)\|1\|$`, ask(t, addr, "mg k v t|"))
		assert.Regexp(t, `^(EX|SERVER_ERROR .*)\|$`, swap(token))
	}
	assert.Equal(t, "1", tokenOf("mg k c|"), "Redis has no token, and 0 would make a write unconditional")
	assert.Equal(t, "1", tokenOf("ms k 1 c|1|"))
}

func TestALargeValueIsChangedFromWhicheverTierHasIt(t *testing.T) {
	t.Parallel()
	for _, size := range []int{2000, 100_000} {
		r := rig.New(t, rig.Single())
		c := r.Client(func(cfg *client.Config) { cfg.NoAutoSweep, cfg.Timeout = true, time.Second })
		want := strings.Repeat("v", size)
		require.NoError(t, c.Set(t.Context(), &memcache.Item{Key: "k", Value: []byte(want)}))
		for _, lost := range [][]*testcluster.Server{r.Master, {r.Master[0], r.Backup[0]}} {
			for _, node := range lost {
				require.NoError(t, node.Restart())
			}
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				assert.NoError(t, c.Ping(context.Background()))
				for _, node := range c.Stats().Nodes[:len(lost)] {
					assert.Equal(t, client.Warming, node.State)
				}
			}, patience, 10*time.Millisecond)
			require.NoError(t, c.Append(t.Context(), &memcache.Item{Key: "k", Value: []byte("+")}))
			want += "+"
			got, err := r.Plain(r.Master[0]).Get("k")
			require.NoError(t, err)
			require.Zero(t, strings.Compare(want, string(got.Value)))
		}
	}
}

func TestADeleteWithATokenReachesEveryTier(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Single())
	addr, _ := serve(t, r, client.ServeOptions{})
	token := strings.Trim(ask(t, addr, "ms k 1 c|1|"), "HD c|")
	require.Equal(t, "EX|HD|", ask(t, addr, "md k C1|md k C"+token+"|"))
	for _, kill := range []func() error{r.Master[0].Kill, r.Backup[0].Kill} {
		require.NoError(t, kill())
		assert.Equal(t, "EN|", ask(t, addr, "mg k v|"))
	}
}

func TestClientsThatCreateOneCounterTogetherLoseNoIncrement(t *testing.T) {
	t.Parallel()
	const clients, counters = 8, 50
	r := rig.New(t, rig.Single())
	var increments, reads string
	for i := range counters {
		increments, reads = increments+fmt.Sprintf("ma %d N0 J1 q|", i), reads+fmt.Sprintf("mg %d v|", i)
	}
	addrs := make([]string, 2)
	for i := range addrs {
		addrs[i], _ = serve(t, r, client.ServeOptions{})
	}
	replies := make(chan string)
	for i := range clients {
		go func() { replies <- ask(t, addrs[i%2], increments) }()
	}
	for range clients {
		assert.Empty(t, <-replies)
	}
	assert.Equal(t, strings.Repeat("VA 1|8|", counters), ask(t, addrs[0], reads))
}
