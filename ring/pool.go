package ring

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/internal/tier"
)

const (
	// redialEvery, in timeouts, is how soon a name's move to another live server is
	// noticed. A move away from a dead one is noticed by the next probe.
	redialEvery = 25
	// maxConns caps the idle connections, and the callers' dials. A slow node can have more in use.
	maxConns = 8
)

// A pool holds a node's idle connections, all to one server process. It dials in the
// background, so a dial that is too slow for its caller still serves a later one.
type pool struct {
	dialer
	identity atomic.Pointer[Identity]
	// refused are the commands that new connections leave out. Finding them takes several dials.
	refused atomic.Uint32
	// broke means that a connection has broken since, so another server may have taken this one's place.
	broke atomic.Bool
	// takesFlush and refusesFlush are what the server did with the last flush, if there was one.
	takesFlush, refusesFlush atomic.Bool
	inUse                    atomic.Int32

	mu      sync.Mutex
	idle    []*conn
	waiting []chan dialResult // oldest first
	dials   int
	dialErr error // of the last dial to end
	history history

	open       context.Context //nolint:containedctx // it ends with close
	stop       context.CancelFunc
	background sync.WaitGroup
}

type dialResult struct {
	conn *conn
	err  error
}

func newPool(d dialer) *pool {
	p := &pool{dialer: d}
	p.open, p.stop = context.WithCancel(context.Background())
	p.identity.Store(&Identity{})
	if host, _, err := net.SplitHostPort(d.address.Addr); err == nil && net.ParseIP(host) == nil {
		p.background.Go(p.followName)
	}
	return p
}

// followName dials now and then, only to learn who answers to the name. A
// failure means nothing: the open connections may outlive a DNS outage.
func (p *pool) followName() {
	for tier.Sleep(p.open, redialEvery*p.cfg.Timeout) {
		p.identifyAfresh()
	}
}

// identifyAfresh also tries the commands that the server is known to refuse.
func (p *pool) identifyAfresh() {
	if c, err := p.connectAndNote(p.open, 0); err == nil {
		c.close()
	}
}

// probe dials even if earlier dials still hang, since the network may have lost those.
func (p *pool) probe(ctx context.Context) error {
	if c := p.take(); c != nil {
		// Only a broken connection gets a second chance, or a flapping node could pass for a steady one.
		if _, err := p.use(ctx, c, []*Call{newCall([]Command{{Verb: Ping}})}); err == nil || tier.IsTimeout(err) {
			return err
		}
	}
	c, err := p.await(ctx, maxConns+tier.DialPatience)
	if err == nil {
		p.put(c)
	}
	return err
}

// connectAndNote connects, and notes whether the server is the one we knew.
func (p *pool) connectAndNote(ctx context.Context, leaveOut optional) (*conn, error) {
	known, began := p.identity.Load(), time.Now()
	c, err := p.connect(ctx, leaveOut)
	if err != nil {
		return nil, err
	}
	if !p.note(c, known, began) {
		c.close()
		return p.connectAndNote(ctx, leaveOut&optional(p.refused.Load()))
	}
	return c, nil
}

// note makes c's server the one that we know. It reports false if another dial has learnt
// something else since c's began, in which case c may be to a process that has gone.
func (p *pool) note(c *conn, known *Identity, began time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.isCurrent(c) {
		if known != p.identity.Load() {
			return false
		}
		p.history.succeed(known, &c.identity)
		p.identity.Store(&c.identity)
		p.refused.Store(uint32(c.refused))
		p.refusesFlush.Store(false)
		p.closeIdle()
	}
	p.history.hear(began)
	return true
}

// isCurrent reports whether c is to the server as we last identified it.
func (p *pool) isCurrent(c *conn) bool {
	known := p.identity.Load()
	return c.identity.Incarnation == known.Incarnation && c.identity.Proxy == known.Proxy && uint32(c.refused) == p.refused.Load()
}

// take returns the connection used last, or nil.
func (p *pool) take() *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.pop()
}

func (p *pool) pop() *conn {
	if len(p.idle) == 0 {
		return nil
	}
	c := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return c
}

// await starts a dial, unless maxDials are under way. It waits one timeout for that, or
// for any other connection to come free.
func (p *pool) await(ctx context.Context, maxDials int) (*conn, error) {
	ours := p.join(maxDials)
	// We wait a little longer than a greeting does, since its timeout tells a frozen server from a slow dial.
	wait := p.cfg.Timeout + p.cfg.Timeout/20
	for tries := 1; ; tries++ {
		deadline := time.Now().Add(wait)
		select {
		case result := <-ours:
			return result.conn, result.err
		case <-ctx.Done():
		case <-time.After(wait):
			if tries < 3 && tier.Overslept(deadline, p.cfg.Timeout) {
				continue
			}
		}
		return p.giveUp(ctx, ours)
	}
}

func (p *pool) join(maxDials int) chan dialResult {
	ours := make(chan dialResult, 1)
	p.mu.Lock()
	defer p.mu.Unlock()
	if c := p.pop(); c != nil {
		ours <- dialResult{conn: c}
		return ours
	}
	if err := p.open.Err(); err != nil {
		ours <- dialResult{err: err}
		return ours
	}
	if p.waiting = append(p.waiting, ours); p.dials < maxDials {
		p.dials++
		p.background.Go(func() { p.dialFor(ours) })
	}
	return ours
}

func (p *pool) dialFor(waiter chan dialResult) {
	known := optional(p.refused.Load())
	c, err := p.connectAndNote(p.open, known)
	if err == nil && p.broke.Swap(false) && known != 0 {
		defer p.identifyAfresh() // once the waiter has its connection
	}
	p.mu.Lock()
	p.dials, p.dialErr = p.dials-1, err
	// A server that turns away one more connection still serves those that we have.
	_, turnedAway := errors.AsType[complaintError](err)
	awaited := (!turnedAway || p.inUse.Load() == 0) && p.leave(waiter)
	p.mu.Unlock()
	if awaited {
		waiter <- dialResult{c, err}
	} else if err == nil {
		p.put(c)
	}
}

// leave reports whether the waiter was still waiting. It needs p.mu.
func (p *pool) leave(waiter chan dialResult) bool {
	i := slices.Index(p.waiting, waiter)
	if i >= 0 {
		p.waiting = slices.Delete(p.waiting, i, i+1)
	}
	return i >= 0
}

// giveUp ends a wait. If dials are slow and then fail, as on a wrong password, only an earlier one can say why.
func (p *pool) giveUp(ctx context.Context, ours chan dialResult) (*conn, error) {
	p.mu.Lock()
	waiting, earlier := p.leave(ours), p.dialErr
	p.mu.Unlock()
	if !waiting {
		result := <-ours
		return result.conn, result.err
	}
	timedOut := fmt.Errorf("dial %s: no connection yet: %w", p.address.Addr, os.ErrDeadlineExceeded)
	return nil, cmp.Or(ctx.Err(), earlier, timedOut)
}

// use runs calls on c, and hangs up if ctx ends. What broke one connection has
// probably broken them all.
func (p *pool) use(ctx context.Context, c *conn, calls []*Call) (took time.Duration, err error) {
	p.inUse.Add(1)
	defer p.inUse.Add(-1)
	stillOpen := func() bool { return true }
	if ctx.Done() != nil {
		stillOpen = context.AfterFunc(ctx, c.close)
	}
	c.took, c.aliveAt = 0, c.lastUsed
	err = c.exchange(calls)
	took = c.took
	switch {
	case !stillOpen():
	case err != nil:
		c.close()
		p.drop()
		p.broke.Store(true)
		p.refusesFlush.Store(false)
	default:
		p.put(c)
	}
	return took, err
}

func (p *pool) put(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	current := p.isCurrent(c)
	if current {
		p.history.hear(c.aliveAt)
		p.history.used = c.lastUsed
	}
	switch {
	case !current || len(p.idle) == maxConns:
		c.close()
	case len(p.waiting) > 0:
		p.waiting[0] <- dialResult{conn: c}
		p.leave(p.waiting[0])
	default:
		p.idle = append(p.idle, c)
	}
}

func (p *pool) drop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeIdle()
}

// closeIdle needs p.mu.
func (p *pool) closeIdle() {
	for _, c := range p.idle {
		c.close()
	}
	p.idle = nil
}

// abandon ends every dial, and starts no more.
func (p *pool) abandon() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stop()
}

func (p *pool) close() {
	p.abandon()
	p.background.Wait()
	p.drop()
}
