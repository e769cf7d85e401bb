package main

import (
	"fmt"
	"strings"

	"github.com/twinring/twinring/client"
)

// A nodeReport is a server's status, less the counts that are only this process's.
// It never holds Redis's URL, which may have a password.
type nodeReport struct {
	Name    string        `json:"name"`
	Addr    string        `json:"addr,omitempty"`
	Tier    client.Source `json:"tier"`
	State   client.State  `json:"state"`
	Cause   string        `json:"cause"`
	Role    string        `json:"role,omitempty"`
	Pending int           `json:"pending"`
	// LatencySeconds is the median of a few round trips, or zero if it is down.
	LatencySeconds float64 `json:"latency_seconds"`
	Slow           bool    `json:"slow"`
	Degraded       string  `json:"degraded,omitempty"`
}

func reportOn(node client.NodeStatus) nodeReport {
	r := nodeReport{Name: node.Name, Addr: node.Addr, Tier: node.Tier, State: node.State, Role: node.Role, Pending: node.Pending, Slow: node.Slow, Degraded: node.Degraded}
	if r.Cause = r.shorten(node.Cause); node.State != client.Down {
		r.LatencySeconds = node.Latency.Seconds()
	}
	return r
}

func (r nodeReport) state() string { return strings.TrimSuffix(string(r.State)+", "+r.Role, ", ") }

func (r nodeReport) latency() string {
	if r.LatencySeconds == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1fms", r.LatencySeconds*1000)
}

func (p *pool) nodes() (nodes []nodeReport) {
	for _, node := range p.Stats().Nodes {
		nodes = append(nodes, reportOn(node))
	}
	return nodes
}

func (r nodeReport) label() string {
	if r.Addr == "" {
		return r.Name
	}
	return fmt.Sprintf("%s (%s)", r.Name, r.Addr)
}

// shorten drops what comes before the cause in one of this server's errors.
func (r nodeReport) shorten(failure string) string {
	if _, cause, found := strings.Cut(failure, r.label()+": "); found {
		return cause
	}
	return failure
}
