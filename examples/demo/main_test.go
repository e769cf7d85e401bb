package main

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

func TestMain(m *testing.M) { os.Exit(testcluster.Main(m)) }

func TestOnlyPlainFailsAndServesOldValues(t *testing.T) {
	require.NoError(t, testcluster.New(t, testcluster.Standard()).Close()) // skips without servers
	var out strings.Builder
	const timeout = 500 * time.Millisecond // or a busy machine can make both rings miss a write, which costs a miss
	require.NoError(t, run(t.Context(), io.MultiWriter(&out, t.Output()), 150*time.Millisecond, timeout))
	assert.Regexp(t, `In all:\n.*\n.*\n( +\d+){4} +\S+ +\. +\.  \|( +\d+){4}\n`, out.String())
}

func TestMisbehaviourEndsTheDemo(t *testing.T) {
	for complaint, answer := range map[string]struct {
		client.Result
		err error
	}{
		`gave version "7"`: {Result: client.Result{Value: []byte("7")}},
		"or stale":         {Result: client.Result{Value: []byte("0"), Stale: true}},
		"was missing":      {err: memcache.ErrCacheMiss},
		"broken":           {err: errors.New("broken")},
	} {
		s := &service{
			get: func(string) (client.Result, error) { return answer.Result, answer.err },
			set: func(*memcache.Item) error { return nil },
		}
		s.read(0)
		d := &demo{out: io.Discard, ours: s, plain: new(service)}
		assert.ErrorContains(t, d.play(t.Context(), scenes[0]), complaint)
	}
}

func TestAnInterruptEndsTheScene(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	d := &demo{out: io.Discard, pace: time.Hour}
	assert.ErrorIs(t, d.play(ctx, scenes[0]), context.Canceled)
}
