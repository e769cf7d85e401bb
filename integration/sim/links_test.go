package sim

import (
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/internal/simnet"
	"github.com/twinring/twinring/internal/testcluster"
)

func lateBy(d time.Duration, text string) simnet.Trap { return simnet.Trap{Text: text, Late: d} }

// countingRedis adds a client's traffic with Redis to total.
func countingRedis(total *atomic.Int64) func(*client.Config) {
	return func(cfg *client.Config) { cfg.Dial = testcluster.CountBytes(cfg.Dial, cfg.RedisURL, total) }
}

// keepFromReplaying takes the locks on the shared journal's lists, until Redis restarts.
func (p *pool) keepFromReplaying() {
	for _, n := range p.nodes() {
		p.redis.Connect().Step([]byte("set twinring:j1:{twinring}:lock:"+n.String()+" another\r\n"), nil)
	}
}

type outageCounter struct {
	node    history.Node
	outages *atomic.Int64
}

func (o outageCounter) Write(line []byte) (int, error) {
	o.outages.Add(int64(strings.Count(string(line), `is down" node=`+o.node.String())))
	return len(line), nil
}

// countingOutages counts the times that a client takes n out.
func countingOutages(n history.Node, outages *atomic.Int64) func(*client.Config) {
	return func(cfg *client.Config) { cfg.Logger = slog.New(slog.NewTextHandler(outageCounter{n, outages}, nil)) }
}
