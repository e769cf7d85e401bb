package sim

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/internal/simnet"
)

func lateBy(d time.Duration, text string) simnet.Trap { return simnet.Trap{Text: text, Late: d} }

type countedConn struct {
	net.Conn
	bytes *atomic.Int64
}

func (c countedConn) Read(p []byte) (int, error)  { return c.count(c.Conn.Read(p)) }
func (c countedConn) Write(p []byte) (int, error) { return c.count(c.Conn.Write(p)) }

func (c countedConn) count(n int, err error) (int, error) {
	c.bytes.Add(int64(n))
	return n, err
}

// countingRedis adds a client's traffic with Redis to total.
func countingRedis(total *atomic.Int64) func(*client.Config) {
	return func(cfg *client.Config) {
		dial := cfg.Dial
		cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			if err == nil && addr == cfg.RedisURL {
				conn = countedConn{conn, total}
			}
			return conn, err
		}
	}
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
