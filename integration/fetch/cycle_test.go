package fetch

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
)

var errEndless = errors.New("the recursion did not end")

// chain returns the loader of keys[0], when each key's loader fetches the next.
func chain(t *testing.T, c *client.Client, keys ...string) loader {
	if len(keys) == 1 {
		return forbidden(t)
	}
	return fetches(c, keys[1], chain(t, c, keys[1:]...))
}

// promptly is a context that ends long before the default load timeout.
func promptly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience/2)
	t.Cleanup(cancel)
	return ctx
}

func isCycle(t *testing.T, err error, path string) {
	t.Helper()
	require.ErrorIs(t, err, client.ErrCycle)
	assert.ErrorContains(t, err, ": "+path)
}

func TestACycleOfLoadersIsNamed(t *testing.T) {
	simulatedInEach(t, allDown, func(t *testing.T, p *pool, o outage) {
		c := p.client(
			client.Policy{Prefix: "shared:", Shared: true},
			client.Policy{Prefix: "uncached:", Cacheable: func(string) bool { return false }},
		)
		p.cause(o)
		for path, keys := range map[string][]string{
			`"self" -> "self"`:                             {"self", "self"},
			`"x" -> "y" -> "x"`:                            {"x", "y", "x"},
			`"b" -> "c" -> "d" -> "b"`:                     {"a", "b", "c", "d", "b"},
			`"shared:x" -> "shared:y" -> "shared:x"`:       {"shared:x", "shared:y", "shared:x"},
			`"uncached:x" -> "uncached:y" -> "uncached:x"`: {"uncached:x", "uncached:y", "uncached:x"},
			`"%d\"\xff" -> "%d\"\xff"`:                     {"%d\"\xff", "%d\"\xff"},
		} {
			isCycle(t, fetch(promptly(t), c, keys[0], chain(t, c, keys...)).err, path)
			for _, key := range keys { // no lease is left behind
				fetch(promptly(t), c, key, gives("row")).is(t, "row", 0)
			}
		}
	})
}

func TestACycleThroughABatchOrAWarmIsNamed(t *testing.T) {
	simulated(t, func(t *testing.T, p *pool) {
		c := p.client()
		_, err := c.FetchMulti(promptly(t), []string{"a", "b"}, time.Hour, inBatch(chain(t, c, "b", "y", "b")))
		isCycle(t, err, `"b" -> "y" -> "b"`)

		got := fetch(promptly(t), c, "x", func(ctx context.Context) ([]byte, error) {
			found, err := c.FetchMulti(ctx, []string{"x", "other"}, time.Hour, echo)
			assert.Len(t, found, 1, "a key outside the cycle is loaded")
			return nil, err
		})
		isCycle(t, got.err, `"x" -> "x"`)

		got = fetch(promptly(t), c, "x", func(ctx context.Context) ([]byte, error) {
			_, err := c.FetchMulti(ctx, []string{"a", "b"}, time.Hour, inBatch(fetches(c, "x", forbidden(t))))
			return nil, err
		})
		isCycle(t, got.err, `"x" -> "a" (in a batch of 2) -> "x"`)

		report, err := warmOne(promptly(t), c, "x", chain(t, c, "x", "y", "x"))
		require.NoError(t, err)
		isCycle(t, report.LastFailure, `"x" -> "y" -> "x"`)
	})
}

func TestACycleThroughAnotherClientIsNamed(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	a, samePool, otherPool := p.client(), p.client(), newPool(t).client()
	isCycle(t, fetch(promptly(t), a, "x", fetches(otherPool, "y", fetches(a, "x", forbidden(t)))).err, `"x" -> "y" -> "x"`)
	isCycle(t, fetch(promptly(t), a, "x", fetches(samePool, "x", forbidden(t))).err, `"x" -> "x"`)
}

// Each caller holds one key's lease before it asks for the next key.
func TestCallersThatEnterACycleAtDifferentKeysAreTold(t *testing.T) {
	simulatedInEach(t, allDown, func(t *testing.T, p *pool, o outage) {
		c := p.client()
		p.cause(o)
		for _, keys := range [][]string{{"x", "y"}, {"a", "b", "c"}} {
			var (
				loading sync.WaitGroup
				pending []func() answer
			)
			loading.Add(len(keys))
			for i, key := range keys {
				pending = append(pending, start(promptly(t), c, key, func(ctx context.Context) ([]byte, error) {
					loading.Done()
					loading.Wait()
					// A caller that comes after that key's load has failed goes round the cycle alone.
					return chain(t, c, append(keys[i:len(keys):len(keys)], keys[:i+1]...)...)(ctx)
				}))
			}
			for _, wait := range pending {
				err := wait().err
				require.ErrorIs(t, err, client.ErrCycle)
				for _, key := range keys {
					assert.ErrorContains(t, err, `"`+key+`"`)
				}
			}
		}
	})
}

func TestACycleThroughAFallbackIsNamed(t *testing.T) {
	t.Parallel()
	var (
		c     *client.Client
		depth atomic.Int64
	)
	fallsBackOn := func(key string, load loader) func(context.Context, string) ([]byte, error) {
		return func(ctx context.Context, _ string) ([]byte, error) {
			if depth.Add(1) > 100 {
				return nil, errEndless
			}
			return fetches(c, key, load)(ctx)
		}
	}
	c = newPool(t).client(
		client.Policy{Prefix: "user:", Fallback: fallsBackOn("user:guest", fails(errOrigin))},
		client.Policy{Prefix: "part", Fallback: fallsBackOn("page", forbidden(t))},
		client.Policy{Prefix: "replicated", Fallback: fallsBackOn("replicated", gives("replica"))},
		client.Policy{Prefix: "static", Fallback: fallback},
	)
	isCycle(t, fetch(promptly(t), c, "user:7", fails(errOrigin)).err, `the fallback of "user:guest" -> the fallback of "user:guest"`)
	isCycle(t, fetch(promptly(t), c, "page", fetches(c, "part", fails(errOrigin))).err, `"page" -> the fallback of "part" -> "page"`)

	// A fallback may load its own key some other way, and stands in for a cycle as for any failure.
	fetch(promptly(t), c, "replicated", fails(errOrigin)).standsIn(t, "replica", client.Default, errOrigin)
	fetch(promptly(t), c, "static", func(ctx context.Context) ([]byte, error) {
		got := fetch(ctx, c, "static", forbidden(t))
		assert.ErrorIs(t, got.Cause, client.ErrCycle)
		return got.Value, got.err
	}).is(t, "fallback", client.Origin)
}

func TestWhatIsNoCycleIsLoaded(t *testing.T) {
	t.Parallel()
	c := newPool(t).client(client.Policy{Prefix: "uncached", Cacheable: func(string) bool { return false }})

	for _, base := range []string{"base", "uncached"} { // a diamond
		slow := slowly(gives("row"))
		top := slowly(func(ctx context.Context) ([]byte, error) {
			left := start(ctx, c, base+":left", fetches(c, base, slow.load))
			right := start(ctx, c, base+":right", fetches(c, base, slow.load))
			return left().Value, errors.Join(left().err, right().err)
		})
		top.release()
		pending := crowd(t.Context(), 3, c, base+":top", top.load)
		slow.release()
		for _, wait := range pending {
			wait().is(t, "row", 0)
		}
	}

	fetch(t.Context(), c, "k", fetches(newPool(t).client(), "k", gives("row"))).is(t, "row", client.Origin)

	kept := make(chan context.Context, 1) // a loader's context that outlives its load
	fetch(t.Context(), c, "uncached", func(ctx context.Context) ([]byte, error) {
		kept <- context.WithoutCancel(ctx)
		return []byte("row"), nil
	}).is(t, "row", client.Origin)
	fetch(<-kept, c, "uncached", gives("again")).is(t, "again", client.Origin)
}
