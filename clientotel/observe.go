package clientotel

import (
	"context"
	"errors"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/twinring/twinring/client"
)

// observe has c's statistics read whenever metrics are collected, which contacts no server.
func observe(c *client.Client, meter metric.Meter, common []attribute.KeyValue) (metric.Registration, error) {
	var (
		instruments []metric.Observable
		errs        []error
	)
	keep := func(instrument metric.Int64Observable, err error) metric.Int64Observable {
		instruments, errs = append(instruments, instrument), append(errs, err)
		return instrument
	}
	counter := func(name, unit, description string) metric.Int64Observable {
		return keep(meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	level := func(name, unit, description string) metric.Int64Observable {
		return keep(meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	var (
		hits      = counter("twinring.hits", "{key}", "Values returned, by where they came from.")
		misses    = counter("twinring.misses", "{key}", "Reads that found nothing, and fetches of rows that do not exist.")
		loads     = counter("twinring.loads", "{load}", "Calls of loaders, failed ones included.")
		failures  = counter("twinring.load_failures", "{load}", "Calls of loaders that failed.")
		refusals  = counter("twinring.load_refusals", "{load}", "Loads that the origin limits prevented.")
		refreshes = counter("twinring.refreshes", "{key}", "Keys that were reloaded before they expired.")
		status    = level("twinring.node.status", "{node}", "1 for the state that this client sees the server in, and 0 for the others.")
		pending   = level("twinring.node.pending_repairs", "{key}", "Keys in the journal, which the server is not believed about.")
	)
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		report := func(instrument metric.Int64Observable, value uint64, attributes ...attribute.KeyValue) {
			o.ObserveInt64(instrument, int64(value), metric.WithAttributes(slices.Concat(common, attributes)...))
		}
		stats := c.Stats()
		for name, p := range stats.Policies {
			policy := policyKey.String(name)
			for source, n := range p.Hits {
				report(hits, n, policy, sourceKey.String(source.String()))
			}
			report(misses, p.Misses, policy)
			report(loads, p.Loads, policy)
			report(failures, p.FailedLoads, policy)
			report(refusals, p.RefusedLoads, policy)
			report(refreshes, p.Refreshes, policy)
		}
		for _, node := range stats.Nodes {
			report(pending, uint64(node.Pending), nodeKey.String(node.Name))
			for _, state := range client.States() {
				var isIn uint64
				if state == node.State {
					isIn = 1
				}
				report(status, isIn, nodeKey.String(node.Name), stateKey.String(string(state)))
			}
		}
		return nil
	}, instruments...)
}
