// Package clientotel reports a client's calls to OpenTelemetry, by its conventions for database clients:
//
//	stop, err := clientotel.Instrument(c, clientotel.Options{})
//
// Values are never recorded, and keys only if [Options.IncludeKeys] is set. docs/monitoring.md lists the attributes and metrics.
package clientotel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/twinring/twinring/client"
)

const scope = "github.com/twinring/twinring/clientotel"

// Options say where to report, and what.
type Options struct {
	// TracerProvider and MeterProvider are OpenTelemetry's global ones if they are nil.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	// Attributes are added to every span and measurement. They tell several clients apart.
	Attributes []attribute.KeyValue
	// IncludeKeys gives each span its call's first key, and the text of its error, which may name keys or be a loader's.
	IncludeKeys bool
}

// Instrument makes itself c's [client.Hook], and reports c's statistics whenever metrics are collected. stop ends both.
// A client has one hook, so instrument it once.
func Instrument(c *client.Client, opts Options) (stop func() error, err error) {
	if c == nil {
		return nil, errors.New("clientotel: the client is nil")
	}
	if opts.TracerProvider == nil {
		opts.TracerProvider = otel.GetTracerProvider()
	}
	if opts.MeterProvider == nil {
		opts.MeterProvider = otel.GetMeterProvider()
	}
	meter := opts.MeterProvider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
	r := &recorder{
		tracer:      opts.TracerProvider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
		common:      slices.Concat([]attribute.KeyValue{semconv.DBSystemNameMemcached}, opts.Attributes),
		includeKeys: opts.IncludeKeys,
	}
	r.duration, err = meter.Float64Histogram("db.client.operation.duration", metric.WithUnit("s"), metric.WithDescription("Duration of database client operations."),
		// The conventions' bounds, and three below them, where most calls to a cache end.
		metric.WithExplicitBucketBoundaries(0.0001, 0.00025, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10))
	if err != nil {
		return nil, fmt.Errorf("clientotel: %w", err)
	}
	observing, err := observe(c, meter, r.common)
	if err != nil {
		return nil, fmt.Errorf("clientotel: %w", err)
	}
	c.SetHook(r.begin)
	return func() error {
		c.SetHook(nil)
		return observing.Unregister()
	}, nil
}

// A recorder gives each call a span, and measures it.
type recorder struct {
	tracer      trace.Tracer
	duration    metric.Float64Histogram
	common      []attribute.KeyValue
	includeKeys bool
}

func (r *recorder) begin(ctx context.Context, call client.Call) (context.Context, func(client.Outcome)) {
	known := slices.Concat(r.common, []attribute.KeyValue{semconv.DBOperationName(call.Operation), policyKey.String(call.Policy)})
	ctx, span := r.tracer.Start(ctx, call.Operation, trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(known...))
	began := time.Now()
	return ctx, func(o client.Outcome) {
		learnt := attributesOf(o)
		r.duration.Record(ctx, time.Since(began).Seconds(), metric.WithAttributes(slices.Concat(known, learnt)...))
		if span.IsRecording() {
			span.SetAttributes(learnt...)
			r.describe(span, call, o)
		}
		span.End()
	}
}

// describe adds what has too many values for a metric.
func (r *recorder) describe(span trace.Span, call client.Call, o client.Outcome) {
	if call.Keys > 1 {
		span.SetAttributes(semconv.DBOperationBatchSize(call.Keys))
	}
	if strings.HasPrefix(call.Operation, "get") || strings.HasPrefix(call.Operation, "fetch") {
		span.SetAttributes(hitsKey.Int(o.Hits))
	}
	if r.includeKeys && call.Keys > 0 {
		span.SetAttributes(keyKey.String(printable(call.Key)))
	}
	if _, failure := classify(o.Err); failure != "" {
		if r.includeKeys {
			failure = printable(o.Err.Error())
		}
		span.SetStatus(codes.Error, failure)
	}
}

// printable bounds a text, which may be a key that was refused for its length. An exporter drops a whole batch for one string that is not UTF-8.
func printable(text string) string { return strings.ToValidUTF8(text[:min(len(text), 1024)], "\uFFFD") }
