package tier

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFailureHasOneVerdictAndKeepsItsCause(t *testing.T) {
	err := OutcomeUnknown(Unavailable(os.ErrDeadlineExceeded))
	require.ErrorIs(t, err, ErrOutcomeUnknown)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NotErrorIs(t, err, ErrUnavailable)

	netErr, ok := err.(net.Error) //nolint:errorlint // as legacy code does
	require.True(t, ok)
	assert.True(t, netErr.Timeout())
	assert.False(t, IsTimeout(Unavailable(io.EOF)))
}

func TestAServerIsProbedBackAndOldFaultsAreIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		last, longest := start, time.Duration(0)
		changes := make(chan struct{}, 1)
		h := NewHealth(func(context.Context) error {
			last, longest = time.Now(), max(longest, time.Since(last))
			if time.Since(start) < time.Hour {
				return errors.New("still down")
			}
			return nil
		}, func(*Status) { Signal(changes) })
		defer h.Close()

		first := h.Status()
		h.Fail(first, io.EOF)
		<-changes
		require.ErrorIs(t, h.Status().Err, ErrUnavailable)
		<-changes
		require.NoError(t, h.Status().Err)
		assert.Less(t, longest, 500*time.Millisecond)

		h.Fail(first, io.EOF)
		require.NoError(t, h.Status().Err)
	})
}

func TestAProbeThatCanNeverSucceedIsTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var probes atomic.Int32
		h := NewHealth(func(context.Context) error {
			probes.Add(1)
			return backoff.Permanent(net.ErrClosed)
		}, func(*Status) {})

		h.Fail(h.Status(), io.EOF)
		time.Sleep(time.Minute)
		assert.EqualValues(t, 1, probes.Load())
		assert.ErrorIs(t, h.Status().Err, net.ErrClosed, "the cause is the latest")
	})
}

func TestACallOfSeveralWritesGivesUpOnlyOnceEachIsCovered(t *testing.T) {
	covers := []*Cover{{}, {}}
	p := Patience{Cover: CoverOfAll(len(covers), func(i int) *Cover { return covers[i] })}
	covers[0].Give()
	assert.False(t, p.RunsOut(time.Second, time.Second))
	covers[1].Give()
	assert.True(t, p.RunsOut(time.Second, time.Second))
}
