// Package metrics exports a client's statistics to Prometheus:
//
//	prometheus.MustRegister(metrics.NewCollector(c))
//
// Every label comes from the client's settings or a fixed list, never from a
// key. In this folder, alerts.yml has alert rules for these metrics, and
// dashboard.json is a Grafana dashboard.
package metrics

import (
	"maps"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/twinring/twinring/client"
)

// NewCollector returns a collector that reads c.Stats at each scrape, which
// contacts no server. To register several clients, tell them apart with
// [prometheus.WrapRegistererWith].
func NewCollector(c *client.Client) prometheus.Collector { return collector{c} }

type collector struct{ client *client.Client }

// Describe can collect, as every metric is there from the client's start. Nodes that join later only add values of labels.
func (c collector) Describe(ch chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, ch) }

func (c collector) Collect(ch chan<- prometheus.Metric) {
	stats := c.client.Stats()
	for name, p := range stats.Policies {
		collectPolicy(ch, name, p)
	}
	for _, node := range stats.Nodes {
		collectNode(ch, node, stats.RoundTrips[node.Name])
	}
	for operation, h := range stats.Latency {
		series{ch, prometheus.Labels{"operation": operation}}.histogram("twinring_operation_duration_seconds", "How long calls took.", h)
	}
	series{ch: ch}.gauge("twinring_unsettled_writes", "Recent writes whose copies have yet to be compared.", stats.Unsettled)
	collectVerified(series{ch: ch}, stats.Verified)
	for _, phase := range client.MovePhases() {
		s := series{ch, prometheus.Labels{"phase": phase}}
		s.gauge("twinring_move_phase", "1 for the phase of a move that this client is in, and 0 for the others.", oneIf(phase == stats.Move.Phase))
	}
}

func collectVerified(s series, v client.Verified) {
	share := float64(v.Differing) / float64(max(v.Compared, 1))
	s.send("twinring_verify_differing_ratio", "The share of keys that the pool's last verification left with a wrong or missing copy.", prometheus.GaugeValue, share)
	s.gauge("twinring_verify_timestamp_seconds", "When that was, or 0 if there has been none.", int(max(v.At.Unix(), 0)))
}

func collectPolicy(ch chan<- prometheus.Metric, name string, p client.PolicyStats) {
	for source, hits := range p.Hits {
		s := series{ch, prometheus.Labels{"policy": name, "source": source.String()}}
		s.counter("twinring_hits_total", "Values returned, by where they came from.", hits)
		s.counter("twinring_stale_hits_total", "Values returned in place of a fresh one.", p.Stale[source])
	}
	s := series{ch, prometheus.Labels{"policy": name}}
	s.counter("twinring_misses_total", "Reads that found nothing, and fetches of rows that do not exist.", p.Misses)
	s.counter("twinring_filtered_total", "Misses that the Bloom filter answered.", p.Filtered)
	s.counter("twinring_read_failures_total", "Reads that ended in an error other than a miss.", p.FailedReads)
	s.counter("twinring_writes_total", "Writes of every kind, failed ones included.", p.Writes)
	s.counter("twinring_write_failures_total", "Writes that no tier took, or whose outcome is unknown.", p.FailedWrites)
	s.counter("twinring_conflicts_total", "CompareAndSwap calls and Update attempts that lost a race.", p.Conflicts)
	s.counter("twinring_loads_total", "Calls of loaders, failed ones included.", p.Loads)
	s.counter("twinring_load_failures_total", "Calls of loaders that failed.", p.FailedLoads)
	s.counter("twinring_load_refusals_total", "Loads that the origin limits prevented.", p.RefusedLoads)
	s.counter("twinring_fill_refusals_total", "Loaded values that were too large to cache, or found no room.", p.RefusedFills)
	s.counter("twinring_refreshes_total", "Keys that were reloaded before they expired.", p.Refreshes)
}

func collectNode(ch chan<- prometheus.Metric, node client.NodeStatus, roundTrips client.Histogram) {
	for _, state := range client.States() {
		s := series{ch, prometheus.Labels{"node": node.Name, "tier": node.Tier.String(), "state": string(state)}}
		s.gauge("twinring_node_state", "1 for the state that this client sees the server in, and 0 for the others.", oneIf(state == node.State))
	}
	s := series{ch, prometheus.Labels{"node": node.Name, "tier": node.Tier.String()}}
	s.gauge("twinring_node_pending_repairs", "Keys in the journal, which the server is not believed about.", node.Pending)
	s.counter("twinring_node_missed_writes_total", "Writes by this client that the server missed.", node.MissedWrites)
	s.counter("twinring_node_overflows_total", "Times that this client's journal for the server passed its limit.", node.Overflows)
	s.counter("twinring_node_hedges_total", "Reads that the master was late with, and that went to the backup too.", node.Hedges)
	s.counter("twinring_node_swept_keys_total", "Keys that this client's sweeps have looked at for the server.", node.Swept)
	s.counter("twinring_node_bumps_total", "Reads that this client has made to keep a key in the mirror.", node.Bumps)
	s.histogram("twinring_node_round_trip_seconds", "How long the server took to answer small calls.", roundTrips)
	s.gauge("twinring_node_queued_calls", "This client's calls that are waiting to be sent to the server.", node.Queued)
	s.counter("twinring_node_skipped_calls_total", "Calls that gave up waiting to be sent to the server.", node.Skipped)
	s.gauge("twinring_node_slow", "1 if its last few round trips mostly took over an eighth of the timeout.", oneIf(node.Slow))
	s.gauge("twinring_node_degraded", "1 if some keys fail though it is up: a shard is down, or it has lately refused a command.", oneIf(node.Degraded != ""))
}

func oneIf(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// series sends metrics that share their labels.
type series struct {
	ch     chan<- prometheus.Metric
	labels prometheus.Labels
}

func (s series) describe(name, help string) (desc *prometheus.Desc, values []string) {
	labels := slices.Sorted(maps.Keys(s.labels))
	for _, label := range labels {
		values = append(values, s.labels[label])
	}
	return prometheus.NewDesc(name, help, labels, nil), values
}

func (s series) counter(name, help string, value uint64) {
	s.send(name, help, prometheus.CounterValue, float64(value))
}

func (s series) gauge(name, help string, value int) {
	s.send(name, help, prometheus.GaugeValue, float64(value))
}

func (s series) histogram(name, help string, h client.Histogram) {
	buckets := make(map[float64]uint64, len(h.AtMost))
	for bound, count := range h.AtMost {
		buckets[bound.Seconds()] = count
	}
	desc, values := s.describe(name, help)
	metric, err := prometheus.NewConstHistogram(desc, h.Count, h.Sum.Seconds(), buckets, values...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.ch <- metric
}

func (s series) send(name, help string, kind prometheus.ValueType, value float64) {
	desc, values := s.describe(name, help)
	metric, err := prometheus.NewConstMetric(desc, kind, value, values...)
	if err != nil { // a policy's name may not be UTF-8
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.ch <- metric
}
