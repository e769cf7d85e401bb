package stock_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/stock"
)

func TestSellTakesThenGrantsOnce(t *testing.T) {
	s := newSale(t, 2)
	require.NoError(t, s.Sell(t.Context(), item, "a", 2, func(context.Context) error {
		assertRemaining(t, s, 0)
		assert.False(t, reservations(t, s)[0].Confirmed)
		return nil
	}))
	assert.True(t, reservations(t, s)[0].Confirmed)
	require.NoError(t, s.Sell(t.Context(), item, "a", 2, mustNotRun(t)))
	require.ErrorIs(t, s.Sell(t.Context(), item, "b", 1, mustNotRun(t)), stock.ErrSoldOut)
}

func TestFailedGrantGivesBackEvenAfterItsContextEnds(t *testing.T) {
	s := newSale(t, 1)
	ctx, cancel := context.WithCancel(t.Context())
	err := s.Sell(ctx, item, "a", 1, func(context.Context) error {
		cancel()
		return assert.AnError
	})
	assert.Equal(t, assert.AnError, err)
	assertRemaining(t, s, 1)
	assert.Empty(t, reservations(t, s))

	require.ErrorIs(t, s.Sell(ctx, item, "a", 1, mustNotRun(t)), context.Canceled)
	require.NoError(t, s.Sell(t.Context(), item, "a", 1, succeed), "a failed order may try again")
	assertRemaining(t, s, 0)
}

func TestDoubleClickCannotShareAUnit(t *testing.T) {
	s := newSale(t, 5)
	require.Error(t, s.Sell(t.Context(), item, "a", 1, func(ctx context.Context) error {
		assert.ErrorIs(t, s.Sell(ctx, item, "a", 1, mustNotRun(t)), stock.ErrPending)
		assert.ErrorIs(t, s.Reserve(ctx, item, "a", 1), stock.ErrPending)
		assertRemaining(t, s, 4)
		return assert.AnError
	}))
	assertRemaining(t, s, 5)
}

func TestGrantOfUnknownOutcomeKeepsItsUnits(t *testing.T) {
	s := newSale(t, 2)
	require.ErrorIs(t, s.Sell(t.Context(), item, "timed out", 1, func(context.Context) error {
		return fmt.Errorf("commit: %w", stock.ErrPending)
	}), stock.ErrPending)
	assert.Panics(t, func() {
		_ = s.Sell(t.Context(), item, "crashed", 1, func(context.Context) error { panic("crash") })
	})
	assertRemaining(t, s, 0)
	for _, r := range reservations(t, s) {
		assert.False(t, r.Confirmed)
	}

	require.NoError(t, s.Confirm(t.Context(), item, "timed out"))
	require.NoError(t, s.Release(t.Context(), item, "crashed"))
	require.NoError(t, s.Sell(t.Context(), item, "timed out", 1, mustNotRun(t)))
	assertRemaining(t, s, 1)
}

func TestReleaseDuringAGrant(t *testing.T) {
	for outcome, want := range map[error]error{nil: stock.ErrReleased, assert.AnError: assert.AnError} {
		s := newSale(t, 1)
		require.ErrorIs(t, s.Sell(t.Context(), item, "a", 1, func(ctx context.Context) error {
			require.NoError(t, s.Release(ctx, item, "a"))
			return outcome
		}), want)
		assertRemaining(t, s, 1)
	}
}
