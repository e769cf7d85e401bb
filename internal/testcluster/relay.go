package testcluster

import (
	"bytes"
	"context"
	"net"
	"sync"
	"time"

	"github.com/twinring/twinring/internal/tier"
)

// inFlight is how many reads one direction of a connection may hold back, as a
// TCP window would. It is wide enough that a delay does not limit throughput.
const inFlight = 4096

type direction int

const (
	requests direction = iota
	replies
)

// A relay is the [Link] to a real server.
type relay struct {
	network, target string
	listener        net.Listener
	workers         sync.WaitGroup

	mu       sync.Mutex
	dropping [2]bool // by direction
	delay    time.Duration
	flows    map[*flow]struct{}
	closed   bool
}

// A flow is one client's connection through the link.
type flow struct {
	ctx    context.Context // ends when both sides are to be closed
	hangUp context.CancelFunc
	lost   [2]bool // by direction; guarded by relay.mu
}

// A packet is one read on its way across. With no data, it is the sender's close.
type packet struct {
	data []byte
	due  time.Time
}

func newRelay(network, target string) (*relay, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", loopback+":0")
	if err != nil {
		return nil, err
	}
	l := &relay{network: network, target: target, listener: listener, flows: map[*flow]struct{}{}}
	l.workers.Go(l.accept)
	return l, nil
}

// Addr is the address for a client to use in place of the server's.
func (l *relay) Addr() string { return l.listener.Addr().String() }

// Cut silently drops all traffic until Heal. New connections are accepted, but
// never reach the server.
func (l *relay) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dropping = [2]bool{requests: true, replies: true}
}

// DropReplies lets requests through and silently drops replies, until Heal.
func (l *relay) DropReplies() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dropping = [2]bool{replies: true}
}

// Heal ends Cut and DropReplies. It closes the connections that lost anything,
// since TCP never delivers a stream with a hole in it. Any delay stays.
func (l *relay) Heal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dropping = [2]bool{}
	for f := range l.flows {
		if f.lost[requests] || f.lost[replies] {
			f.hangUp()
		}
	}
}

// Reset closes every open connection, and loses what was on its way. New ones work.
func (l *relay) Reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for f := range l.flows {
		f.hangUp()
	}
}

// SetDelay holds back traffic by d in each direction, so a round trip takes 2d longer.
func (l *relay) SetDelay(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.delay = d
}

func (l *relay) close() error {
	err := l.listener.Close()
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.Reset()
	l.workers.Wait()
	return err
}

func (l *relay) accept() {
	for {
		client, err := l.listener.Accept()
		if err != nil {
			return
		}
		l.workers.Go(func() { l.serve(client) })
	}
}

func (l *relay) serve(client net.Conn) {
	f := l.open()
	defer l.forget(f)
	context.AfterFunc(f.ctx, func() { _ = client.Close() })

	if !l.passes(f, requests) {
		l.carry(f, requests, client, nil, nil) // nothing more will pass
		return
	}
	server, err := new(net.Dialer).DialContext(f.ctx, l.network, l.target)
	if err != nil {
		return
	}
	context.AfterFunc(f.ctx, func() { _ = server.Close() })

	// A client's close is only passed on, so the server still runs what came
	// before it. A server's close ends the flow.
	var both sync.WaitGroup
	both.Go(func() { l.carry(f, requests, client, server, func() { closeWrite(server) }) })
	l.carry(f, replies, server, client, f.hangUp)
	both.Wait()
}

func (l *relay) open() *flow {
	f := new(flow)
	f.ctx, f.hangUp = context.WithCancel(context.Background())
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flows[f] = struct{}{}
	if l.closed {
		f.hangUp()
	}
	return f
}

func (l *relay) forget(f *flow) {
	f.hangUp()
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.flows, f)
}

// passes reports whether a packet gets through now. After one has not, no
// later packet going the same way does.
func (l *relay) passes(f *flow, dir direction) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	f.lost[dir] = f.lost[dir] || l.dropping[dir]
	return !f.lost[dir]
}

func (l *relay) due() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Now().Add(l.delay)
}

// carry moves packets from src to dst until src closes, and delivers that close
// by calling end. Reading runs ahead of writing, so delays overlap.
func (l *relay) carry(f *flow, dir direction, src, dst net.Conn, end func()) {
	wire := make(chan *packet, inFlight)
	l.workers.Go(func() { l.receive(f, dir, src, wire) })
	var clock alarm
	defer clock.close()
	for p := range wire {
		if !f.sleepUntil(p.due, &clock) || !l.passes(f, dir) {
			continue
		}
		if len(p.data) == 0 {
			end()
			continue
		}
		_, _ = dst.Write(p.data) // the other direction reports a broken dst
	}
}

func (l *relay) receive(f *flow, dir direction, src net.Conn, wire chan<- *packet) {
	defer close(wire)
	buf := make([]byte, 32<<10)
	for {
		n, _ := src.Read(buf) // a socket returns either bytes or an error
		if l.passes(f, dir) {
			wire <- &packet{data: bytes.Clone(buf[:n]), due: l.due()}
		}
		if n == 0 {
			return
		}
	}
}

// sleepUntil reports whether the flow is still open. The alarm cannot be interrupted, so it gets only the end of the wait.
func (f *flow) sleepUntil(t time.Time, clock *alarm) bool {
	if wait := time.Until(t) - 2*time.Millisecond; wait > 0 && !tier.Sleep(f.ctx, wait) {
		return false
	}
	if wait := time.Until(t); wait > 0 && clock.sleep(wait) != nil {
		f.hangUp()
	}
	return f.ctx.Err() == nil
}

func closeWrite(conn net.Conn) {
	if c, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = c.CloseWrite()
	}
}
