package ring

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/internal/tier"
)

// redialEvery, in timeouts, is how soon a name's move to another live server is
// noticed. A move away from a dead one is noticed by the next probe.
const redialEvery = 25

// A pool holds a node's idle connections, all to one server process. The senders
// of the node's queues are what caps their number.
type pool struct {
	dialer
	identity atomic.Pointer[Identity]

	mu   sync.Mutex
	idle []*conn

	stop     context.CancelFunc
	follower sync.WaitGroup
}

func newPool(d dialer) *pool {
	ctx, stop := context.WithCancel(context.Background())
	p := &pool{dialer: d, stop: stop}
	p.identity.Store(&Identity{})
	if host, _, err := net.SplitHostPort(d.address.Addr); err == nil && net.ParseIP(host) == nil {
		p.follower.Go(func() { p.followName(ctx) })
	}
	return p
}

// followName dials now and then, only to learn who answers to the name. A
// failure means nothing: the open connections may outlive a DNS outage.
func (p *pool) followName(ctx context.Context) {
	for tier.Sleep(ctx, redialEvery*p.cfg.Timeout) {
		if c, err := p.open(ctx); err == nil {
			c.close()
		}
	}
}

func (p *pool) probe(ctx context.Context) error {
	p.drop()
	c, err := p.open(ctx)
	if err == nil {
		p.put(c)
	}
	return err
}

// open connects, and notes whether the server is the one we knew.
func (p *pool) open(ctx context.Context) (*conn, error) {
	c, err := p.connect(ctx)
	if err != nil {
		return nil, err
	}
	if known := p.identity.Load(); known.Incarnation != c.identity.Incarnation {
		c.identity.Restarted = known.Incarnation != 0
		p.identity.Store(&c.identity)
		p.drop()
	}
	return c, nil
}

// take returns the connection used last, or nil.
func (p *pool) take() *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	c := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	c.socket.startAttempt(time.Now())
	return c
}

// use runs calls on c, and hangs up if ctx ends. What broke one connection has
// probably broken them all.
func (p *pool) use(ctx context.Context, c *conn, calls []*Call) error {
	stillOpen := func() bool { return true }
	if ctx.Done() != nil {
		stillOpen = context.AfterFunc(ctx, c.close)
	}
	err := c.exchange(calls)
	switch {
	case !stillOpen():
	case err != nil:
		c.close()
		p.drop()
	default:
		p.put(c)
	}
	return err
}

func (p *pool) put(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.identity.Incarnation != p.identity.Load().Incarnation {
		c.close()
		return
	}
	p.idle = append(p.idle, c)
}

func (p *pool) drop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.idle {
		c.close()
	}
	p.idle = nil
}

func (p *pool) close() {
	p.stop()
	p.follower.Wait()
	p.drop()
}
