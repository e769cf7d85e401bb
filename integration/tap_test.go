package integration

import (
	"bytes"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/client"
)

// A tap sits in one client's connections, where it can force an order of events.
type tap struct {
	mu       sync.Mutex
	hooks    []hook
	open     map[string]int // connections, by address
	mostOpen int            // to any one address
	requests map[string]int // writes to the socket, by address and first word
}

type hook struct {
	addr, text string
	run        func(request string) (send bool)
}

// newTap fails the test if a hook never runs, since its race was then not forced.
func newTap(t *testing.T) *tap {
	tp := &tap{open: make(map[string]int), requests: make(map[string]int)}
	t.Cleanup(func() {
		for _, h := range tp.hooks {
			assert.Failf(t, "a request never came", "%q to %s", h.text, h.addr)
		}
	})
	return tp
}

// plaintextDial returns cfg's dialer, and takes over its TLS so that requests can be read on their way.
func plaintextDial(cfg *client.Config) func(context.Context, string, string) (net.Conn, error) {
	dial, secure := cfg.Dial, cfg.TLS
	if cfg.TLS = nil; dial == nil {
		dial = new(net.Dialer).DialContext
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil || secure == nil || "redis://"+addr == cfg.RedisURL {
			return conn, err
		}
		return tappedTLS{tls.Client(conn, secure)}, nil
	}
}

// tappedTLS has no deadline for writes. A tap may hold one past it, and TLS could not go on after that.
type tappedTLS struct{ net.Conn }

func (c tappedTLS) SetDeadline(t time.Time) error { return c.SetReadDeadline(t) }

func (tp *tap) install(cfg *client.Config) {
	dial := plaintextDial(cfg)
	cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		tp.countOpen(addr, 1)
		return &tapped{Conn: conn, tap: tp, addr: addr}, nil
	}
}

func (tp *tap) countOpen(addr string, change int) {
	tp.mu.Lock()
	defer tp.mu.Unlock()
	if tp.open[addr] += change; tp.open[addr] == 0 {
		delete(tp.open, addr)
	}
	tp.mostOpen = max(tp.mostOpen, tp.open[addr])
}

// connections returns how many addresses have one now, and the most that any has had.
func (tp *tap) connections() (addresses, most int) {
	tp.mu.Lock()
	defer tp.mu.Unlock()
	return len(tp.open), tp.mostOpen
}

type addressed interface{ Addr() string }

// before holds back the next request that contains text, while step runs.
func (tp *tap) before(to addressed, text string, step func()) {
	tp.on(to, text, func(string) bool { step(); return true })
}

// swallow takes the next request that contains text, for the test to deliver late.
func (tp *tap) swallow(to addressed, text string) <-chan string {
	taken := make(chan string, 1)
	tp.on(to, text, func(request string) bool { taken <- request; return false })
	return taken
}

func (tp *tap) on(to addressed, text string, run func(string) bool) {
	tp.mu.Lock()
	defer tp.mu.Unlock()
	tp.hooks = append(tp.hooks, hook{to.Addr(), text, run})
}

func (tp *tap) sent(to addressed, verb string) int {
	tp.mu.Lock()
	defer tp.mu.Unlock()
	return tp.requests[to.Addr()+" "+verb]
}

func (tp *tap) passes(addr, request string) bool {
	tp.mu.Lock()
	verb, _, _ := strings.Cut(request, " ")
	tp.requests[addr+" "+verb]++
	i := slices.IndexFunc(tp.hooks, func(h hook) bool { return h.addr == addr && strings.Contains(request, h.text) })
	if i < 0 {
		tp.mu.Unlock()
		return true
	}
	h := tp.hooks[i]
	tp.hooks = slices.Delete(tp.hooks, i, i+1)
	tp.mu.Unlock()
	return h.run(request)
}

type tapped struct {
	net.Conn
	tap    *tap
	addr   string
	closed atomic.Bool
}

func (c *tapped) Write(p []byte) (int, error) {
	if !c.tap.passes(c.addr, string(p)) {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *tapped) Close() error {
	if !c.closed.Swap(true) {
		c.tap.countOpen(c.addr, -1)
	}
	return c.Conn.Close()
}

// A logbook keeps what a client logs.
type logbook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logbook) install(cfg *client.Config) {
	cfg.Logger = slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logbook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logbook) count(text string) int { return strings.Count(l.String(), text) }
