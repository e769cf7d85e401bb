package stock_test

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/stock"
)

func TestGate(t *testing.T) {
	g := stock.NewGate(2)
	assert.False(t, g.Admit(""))
	assert.True(t, g.Admit("ann"))
	assert.False(t, g.Admit("ann"), "one place each")
	assert.True(t, g.Admit("bob"))
	assert.False(t, g.Admit("cy"))
	assert.True(t, g.Admitted("ann"))
	assert.False(t, g.Admitted("cy"))

	g.Forget("ann")
	assert.True(t, g.Admit("cy"))
	assert.False(t, stock.NewGate(-1).Admit("ann"))
}

func TestBlockRate(t *testing.T) {
	g := stock.NewGate(1)
	for clicks, want := range map[int]float64{-1: 0, 0: 0, 4: 0, 8: 0.5, 4000: 0.999} {
		assert.InDelta(t, want, g.BlockRate(clicks), 1e-9, clicks)
	}
	g.Admit("ann")
	assert.InDelta(t, 1, g.BlockRate(0), 0)
}

// scriptCalls is how many scripts Redis itself says it was asked to run.
func scriptCalls(t *testing.T, rdb *redis.Client) (n int) {
	stats := rdb.Info(t.Context(), "commandstats").Val()
	for _, match := range regexp.MustCompile(`cmdstat_eval\w*:calls=(\d+)`).FindAllStringSubmatch(stats, -1) {
		calls, err := strconv.Atoi(match[1])
		require.NoError(t, err)
		n += calls
	}
	return n
}

func TestAMillionClicksCostRedisOnlyTheCandidates(t *testing.T) {
	_, rdb := startRedis(t)
	s := startSale(t, rdb, 10)
	require.ErrorIs(t, s.Enter(t.Context(), "loads the script", "x"), stock.ErrNoSale)
	before := scriptCalls(t, rdb)

	var clickers sync.WaitGroup
	for machine := range 2 {
		gate := stock.NewGate(10)
		for range 4 {
			clickers.Go(func() {
				for click := range 125_000 {
					user := strconv.Itoa(click%5000*2 + machine) // so each clicks 100 times
					if gate.Admit(user) {
						assert.NoError(t, s.Enter(t.Context(), item, user))
					}
				}
			})
		}
	}
	clickers.Wait()
	assert.Equal(t, 20, scriptCalls(t, rdb)-before)

	winners, runnersUp, err := s.Draw(t.Context(), item)
	require.NoError(t, err)
	assert.Len(t, winners, 10)
	assert.Len(t, runnersUp, 10)
}

func TestDrawHappensOnce(t *testing.T) {
	s, ctx := newSale(t, 3), t.Context()
	require.NoError(t, s.Reserve(ctx, item, "staff", 1))
	var everyone []string
	for i := range 600 {
		everyone = append(everyone, fmt.Sprint("user", i))
		require.NoError(t, s.Enter(ctx, item, everyone[i]))
	}
	winners, runnersUp, err := s.Draw(ctx, item)
	require.NoError(t, err)
	assert.Len(t, winners, 2)
	assert.ElementsMatch(t, everyone, slices.Concat(winners, runnersUp))

	require.ErrorIs(t, s.Enter(ctx, item, "late"), stock.ErrDrawn)
	require.NoError(t, s.Enter(ctx, item, "user0"), "a retry is not late")
	require.NoError(t, s.Sell(ctx, item, winners[0], 1, succeed))
	again, runnersUpAgain, err := s.Draw(ctx, item)
	require.NoError(t, err)
	assert.Equal(t, winners, again)
	assert.Equal(t, runnersUp, runnersUpAgain)
}

func TestDrawIsFair(t *testing.T) {
	const draws = 600
	s, ctx := newSale(t, 1), t.Context()
	orders := map[string]int{}
	for i := range draws {
		sale := strconv.Itoa(i)
		require.NoError(t, s.Init(ctx, sale, 1))
		for _, candidate := range []string{"eager", "eager", "middle", "last"} {
			require.NoError(t, s.Enter(ctx, sale, candidate))
		}
		winners, runnersUp, err := s.Draw(ctx, sale)
		require.NoError(t, err)
		orders[fmt.Sprint(winners, runnersUp)]++
	}
	require.Len(t, orders, 6)
	for order, n := range orders {
		assert.InDelta(t, draws/6, n, 55, order) // six standard deviations
	}
}
