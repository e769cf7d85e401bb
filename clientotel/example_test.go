package clientotel_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/twinring/twinring/clientotel"
	"github.com/twinring/twinring/clienttest"
)

func ExampleInstrument() {
	pool := clienttest.NewPool()
	c, err := pool.Client() // in a service, client.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	spans := tracetest.NewSpanRecorder() // in a service, leave the provider out to use the global one
	stop, err := clientotel.Instrument(c, clientotel.Options{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))})
	if err != nil {
		log.Fatal(err)
	}

	for range 2 {
		_, _ = c.Fetch(context.Background(), "user:7", time.Hour, func(context.Context) ([]byte, error) { return []byte("row"), nil })
	}
	for _, span := range spans.Ended() {
		attributes := attribute.NewSet(span.Attributes()...)
		source, _ := attributes.Value("twinring.source")
		loaded, _ := attributes.Value("twinring.loaded")
		fmt.Printf("%s from %s, loaded: %t\n", span.Name(), source.AsString(), loaded.AsBool())
	}
	_, _ = stop(), pool.Close()
	// Output:
	// fetch from origin, loaded: true
	// fetch from master, loaded: false
}
