package clientotel

import (
	"context"
	"errors"

	"github.com/bradfitz/gomemcache/memcache"
	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/guard"
)

const (
	policyKey  = attribute.Key("twinring.policy")
	outcomeKey = attribute.Key("twinring.outcome")
	sourceKey  = attribute.Key("twinring.source")
	staleKey   = attribute.Key("twinring.stale")
	loadedKey  = attribute.Key("twinring.loaded")
	hitsKey    = attribute.Key("twinring.hits")
	keyKey     = attribute.Key("twinring.key")
	nodeKey    = attribute.Key("twinring.node.name")
	stateKey   = attribute.Key("twinring.node.state")
)

func attributesOf(o client.Outcome) []attribute.KeyValue {
	outcome, failure := classify(o.Err)
	attributes := []attribute.KeyValue{outcomeKey.String(outcome), sourceKey.String(o.Source.String()), staleKey.Bool(o.Stale), loadedKey.Bool(o.Loaded)}
	if failure != "" {
		attributes = append(attributes, semconv.ErrorTypeKey.String(failure))
	}
	return attributes
}

// classify names an error in a word. A miss or a lost race is an answer, and has no failure.
func classify(err error) (outcome, failure string) {
	switch {
	case err == nil:
		return "ok", ""
	case errors.Is(err, memcache.ErrCacheMiss), errors.Is(err, client.ErrNotFound):
		return "miss", ""
	case errors.Is(err, memcache.ErrNotStored):
		return "not_stored", ""
	case errors.Is(err, memcache.ErrCASConflict):
		return "conflict", ""
	}
	for _, known := range []struct {
		err  error
		name string
	}{
		{client.ErrOutcomeUnknown, "outcome_unknown"}, {client.ErrUnavailable, "unavailable"},
		{context.Canceled, "canceled"}, {context.DeadlineExceeded, "timeout"},
		{guard.ErrRefused, "load_refused"}, {client.ErrCycle, "cycle"}, {client.ErrRebuilding, "rebuilding"},
		{memcache.ErrMalformedKey, "malformed_key"}, {client.ErrTooLarge, "too_large"}, {client.ErrNoRoom, "no_room"},
		{client.ErrNotNumeric, "not_numeric"}, {client.ErrCASDisabled, "cas_disabled"},
	} {
		if errors.Is(err, known.err) {
			return "error", known.name
		}
	}
	return "error", semconv.ErrorTypeOther.Value.AsString()
}
