package clientotel_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/clientotel"
	"github.com/twinring/twinring/clienttest"
)

// An app is an instrumented client, with what it has reported.
type app struct {
	*client.Client
	pool    *clienttest.Pool
	spans   *tracetest.SpanRecorder
	metrics *sdkmetric.ManualReader
	tracer  trace.Tracer
	stop    func() error
}

func instrumented(t *testing.T, opts clientotel.Options, test func(t *testing.T, a *app)) {
	synctest.Test(t, func(t *testing.T) {
		a := &app{spans: tracetest.NewSpanRecorder(), metrics: sdkmetric.NewManualReader()}
		a.Client, a.pool = clienttest.New(t, func(cfg *client.Config) { cfg.Policies = []client.Policy{{Prefix: "user:", Name: "users"}} })
		opts.TracerProvider, opts.MeterProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(a.spans)), sdkmetric.NewMeterProvider(sdkmetric.WithReader(a.metrics))
		a.tracer = opts.TracerProvider.Tracer("test")
		var err error
		a.stop, err = clientotel.Instrument(a.Client, opts)
		require.NoError(t, err)
		test(t, a)
	})
}

func (a *app) lastSpan() sdktrace.ReadOnlySpan {
	ended := a.spans.Ended()
	return ended[len(ended)-1]
}

func textOf(attributes []attribute.KeyValue) string {
	set := attribute.NewSet(attributes...)
	return strings.ReplaceAll(set.Encoded(attribute.DefaultEncoder()), "twinring.", "")
}

func (a *app) assertLast(t *testing.T, attributes ...string) {
	t.Helper()
	assert.Subset(t, strings.Split(textOf(a.lastSpan().Attributes()), ","), attributes)
}

// collect returns each point's value or count, by its metric's name and its attributes.
func (a *app) collect(t *testing.T) map[string]int64 {
	var all metricdata.ResourceMetrics
	require.NoError(t, a.metrics.Collect(t.Context(), &all))
	points := make(map[string]int64)
	for _, m := range all.ScopeMetrics[0].Metrics {
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				points[m.Name+" "+textOf(p.Attributes.ToSlice())] = p.Value
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				points[m.Name+" "+textOf(p.Attributes.ToSlice())] = int64(p.Count)
			}
		}
	}
	return points
}

func gives(value string, err error) func(context.Context) ([]byte, error) {
	return func(context.Context) ([]byte, error) { return []byte(value), err }
}

func TestASpanSaysWhichTierAnsweredWhetherItWasStaleAndWhetherItLoaded(t *testing.T) {
	instrumented(t, clientotel.Options{}, func(t *testing.T, a *app) {
		ctx, request := a.tracer.Start(t.Context(), "request")
		var inLoader trace.SpanContext
		_, _ = a.Fetch(ctx, "user:7", time.Second, func(ctx context.Context) ([]byte, error) {
			inLoader = trace.SpanContextFromContext(ctx)
			return []byte("v"), nil
		})
		span := a.lastSpan()
		assert.Equal(t, "db.operation.name=fetch,db.system.name=memcached,hits=1,loaded=true,outcome=ok,policy=users,source=origin,stale=false", textOf(span.Attributes()))
		assert.Equal(t, "fetch", span.Name())
		assert.Equal(t, trace.SpanKindClient, span.SpanKind())
		assert.Equal(t, request.SpanContext(), span.Parent())
		assert.Equal(t, span.SpanContext(), inLoader)

		_, _ = a.Fetch(ctx, "user:7", time.Second, gives("", os.ErrClosed))
		a.assertLast(t, "source=master", "loaded=false")
		_, _ = a.Get(ctx, "user:8")
		a.assertLast(t, "outcome=miss", "hits=0")
		assert.Equal(t, codes.Unset, a.lastSpan().Status().Code)

		time.Sleep(2 * time.Second)
		_, _ = a.Fetch(ctx, "user:7", time.Second, gives("", os.ErrClosed))
		a.assertLast(t, "source=redis", "stale=true", "loaded=true")
		a.pool.Master.Kill()
		a.pool.Backup.Kill()
		_, _ = a.GetMulti(ctx, []string{"user:7", "user:8"})
		a.assertLast(t, "source=redis", "stale=true", "hits=1", "db.operation.batch.size=2")
		a.pool.Redis.Kill()
		_, _ = a.Memcache().Get("user:7")
		a.assertLast(t, "outcome=error", "error.type=unavailable")
		assert.Equal(t, codes.Error, a.lastSpan().Status().Code)
	})
}

func TestAWaiterHasNotLoaded(t *testing.T) {
	instrumented(t, clientotel.Options{}, func(t *testing.T, a *app) {
		for range 5 {
			go a.Fetch(t.Context(), "k", 0, func(context.Context) ([]byte, error) { time.Sleep(time.Second); return nil, nil }) //nolint:errcheck // the spans tell
		}
		time.Sleep(2 * time.Second)
		const name = "db.client.operation.duration db.operation.name=fetch,db.system.name=memcached,loaded=%t,outcome=ok,policy=default,source=origin,stale=false"
		assert.Subset(t, a.collect(t), map[string]int64{fmt.Sprintf(name, true): 1, fmt.Sprintf(name, false): 4})
	})
}

func TestEachCallHasOneSpanWithNoKeyAndNoValue(t *testing.T) {
	instrumented(t, clientotel.Options{}, func(t *testing.T, a *app) {
		ctx, key, mc := t.Context(), "secret-key", a.Memcache()
		item, keys := &memcache.Item{Key: key, Value: []byte("secret-value")}, []string{key, "secret-too"}
		_ = a.Set(ctx, item)
		_, _, _, _ = a.Add(ctx, item), a.Replace(ctx, item), a.Append(ctx, item), a.Prepend(ctx, item)
		_, _ = a.CompareAndSwap(ctx, item), a.Touch(ctx, key, 60)
		_, _ = a.Increment(ctx, key, 1)
		_, _ = a.Decrement(ctx, key, 1)
		_, _ = a.GetAndTouch(ctx, key, 60)
		_, _ = a.Update(ctx, key, 0, func(old []byte, _ bool) ([]byte, error) { return nil, errors.New(string(old)) })
		_, _, _ = a.Delete(ctx, key), a.SetMulti(ctx, []*memcache.Item{{Key: "secret key"}}), a.DeleteMulti(ctx, nil)
		_, _ = a.FetchMulti(ctx, keys, 0, func(context.Context, []string) (map[string][]byte, error) { return nil, errors.New("secret") })
		_ = mc.Set(item)
		_, _ = mc.GetMulti(keys)

		var names []string
		for _, span := range a.spans.Ended() {
			names = append(names, span.Name())
			assert.NotContains(t, fmt.Sprint(textOf(span.Attributes()), span.Status(), span.Events()), "secret")
		}
		assert.Equal(t, "set add replace append prepend compare_and_swap touch increment decrement get_and_touch update delete set_multi delete_multi fetch_multi set get_multi", strings.Join(names, " "))
		assert.Len(t, a.spans.Started(), len(names))
		assert.NotContains(t, fmt.Sprint(a.collect(t)), "secret")
	})
}

func TestASpanEndsThoughAnUpdatesFunctionPanics(t *testing.T) {
	instrumented(t, clientotel.Options{}, func(t *testing.T, a *app) {
		assert.Panics(t, func() {
			_, _ = a.Update(t.Context(), "k", 0, func([]byte, bool) ([]byte, error) { panic("the caller's own") })
		})
		require.Len(t, a.spans.Ended(), 1)
		a.assertLast(t, "outcome=error")
	})
}

func TestKeysGoOnlyIntoSpansAndOnlyIfAsked(t *testing.T) {
	instrumented(t, clientotel.Options{IncludeKeys: true, Attributes: []attribute.KeyValue{attribute.String("pool", "a")}}, func(t *testing.T, a *app) {
		_, _ = a.Fetch(t.Context(), "user:\xff", 0, gives("", errors.New("no database")))
		a.assertLast(t, "key=user:\uFFFD", "pool=a", "error.type=_OTHER")
		assert.Equal(t, "no database", a.lastSpan().Status().Description)
		assert.NotContains(t, fmt.Sprint(a.collect(t)), "user:")
	})
}

func TestMetricsShowAFailoverAndAreDocumented(t *testing.T) {
	page, err := os.ReadFile("../docs/monitoring.md")
	require.NoError(t, err)
	instrumented(t, clientotel.Options{}, func(t *testing.T, a *app) {
		master := a.pool.Homes(a.Client, "user:7")[0]
		master.Kill()
		require.NoError(t, a.Set(t.Context(), &memcache.Item{Key: "user:7"}))
		_, _ = a.Get(t.Context(), "user:7")
		points := a.collect(t)
		assert.Subset(t, points, map[string]int64{
			"twinring.hits db.system.name=memcached,policy=users,source=backup":                             1,
			"twinring.node.pending_repairs db.system.name=memcached,node.name=" + master.Name():             1,
			"twinring.node.status db.system.name=memcached,node.name=" + master.Name() + ",node.state=down": 1,
			"twinring.node.status db.system.name=memcached,node.name=" + master.Name() + ",node.state=up":   0,
		})
		for point := range points {
			name, _, _ := strings.Cut(point, " ")
			assert.Contains(t, string(page), "`"+name+"`")
		}

		require.NoError(t, a.stop())
		_, _ = a.Get(t.Context(), "user:7")
		assert.Len(t, a.spans.Ended(), 2)
	})
}
