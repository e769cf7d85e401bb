package soak

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9/logging"

	"github.com/twinring/twinring/client"
)

// childVariable turns the test binary into a client process.
const childVariable = "TWINSOAK_CHILD"

// A briefing is the first thing that a client process reads.
type briefing struct {
	ID, Seat int
	Seed     uint64
	Clock    clock
	Addrs    []string // of its links, by node
	Origin   string
}

// An order stops any traffic, makes its calls all at once, and is answered with a report.
type order struct {
	Calls   []call
	Measure bool
	// Traffic, if not zero, is the epoch whose workload to start, and Began is when that epoch did.
	Traffic int
	Began   moment
}

type report struct {
	Calls []call
	Nodes []client.NodeStatus
	Usage usage
}

// A message has one of its fields.
type message struct {
	Call   *call
	Outage *outage
	Report *report
}

// A clock is when the run began, in Unix nanoseconds.
type clock int64

func (c clock) now() moment { return moment(time.Now().UnixNano() - int64(c)) }

// watchStalls notes each time that this process is held up for long enough to look dead.
func (c clock) watchStalls(ctx context.Context, seat int, note func(outage)) {
	for last := c.now(); ctx.Err() == nil; {
		time.Sleep(timeout / 10)
		now := c.now()
		if now-last > timeout {
			note(outage{Kind: stall, Node: everyNode, Seat: seat, When: span{last, now}})
		}
		last = now
	}
}

// A child is a client process, seen from the inside.
type child struct {
	briefing
	cache  *client.Client
	origin *memcache.Client
	serial atomic.Int64

	mu  sync.Mutex
	out *gob.Encoder
}

// runChild obeys orders until its input ends.
func runChild() error {
	logging.Disable()
	c, in := &child{out: gob.NewEncoder(os.Stdout)}, gob.NewDecoder(os.Stdin)
	if err := in.Decode(&c.briefing); err != nil {
		return err
	}
	go c.Clock.watchStalls(context.Background(), c.Seat, c.note)
	c.origin = memcache.New(c.Origin)
	c.origin.Timeout, c.origin.MaxIdleConns = patience, workers
	var err error
	c.cache, err = client.New(client.Config{
		Master: c.Addrs[:ringSize], Backup: c.Addrs[ringSize:redisNode], RedisURL: "redis://" + c.Addrs[redisNode],
		Timeout: timeout, Dial: c.dial, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	stopTraffic := func() {}
	for {
		var o order
		err := in.Decode(&o)
		stopTraffic()
		if errors.Is(err, io.EOF) {
			return c.cache.Close()
		} else if err != nil {
			return err
		}
		var calling sync.WaitGroup
		for i := range o.Calls {
			calling.Go(func() { o.Calls[i] = c.perform(o.Calls[i]) })
		}
		calling.Wait()
		r := report{Calls: o.Calls, Nodes: c.cache.Stats().Nodes}
		if o.Measure {
			r.Usage = c.measure()
		}
		if o.Traffic != 0 {
			stopTraffic = c.startTraffic(o.Traffic, o.Began)
		}
		c.send(message{Report: &r})
	}
}

func (c *child) measure() usage {
	runtime.GC()
	runtime.GC() // pools take two to empty
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return usage{At: c.Clock.now(), Heap: int(m.HeapAlloc), Goroutines: runtime.NumGoroutine()}
}

// send is unbuffered, so what it has sent survives a kill.
func (c *child) send(m message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	exitOn(c.out.Encode(m))
}

func (c *child) note(o outage) { c.send(message{Outage: &o}) }

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "soak client:", err)
		os.Exit(1)
	}
}

// dial watches for timeouts, since on a busy machine a server can fall silent unasked.
func (c *child) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	observe := func(err error) {
		if netErr, is := errors.AsType[net.Error](err); is && netErr.Timeout() {
			now := c.Clock.now()
			c.note(outage{Kind: silence, Node: node(slices.Index(c.Addrs, addr)), Seat: c.Seat, When: span{now - timeout, now}})
		}
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	observe(err)
	if tcp, is := conn.(*net.TCPConn); is {
		return watchedConn{tcp, observe}, nil
	}
	return conn, err
}

type watchedConn struct {
	*net.TCPConn
	observe func(error)
}

func (w watchedConn) Read(p []byte) (int, error) {
	n, err := w.TCPConn.Read(p)
	w.observe(err)
	return n, err
}

func (w watchedConn) Write(p []byte) (int, error) {
	n, err := w.TCPConn.Write(p)
	w.observe(err)
	return n, err
}

func (c *child) begin(k call) call {
	k.ID, k.Client, k.Outcome, k.When = int(c.serial.Add(1)), c.ID, unknown, span{c.Clock.now(), forever}
	if k.Value == "" && (k.Op == opSet || k.Op == opCAS || k.Op == opAdd || k.Op == opLoad) {
		k.Value = fmt.Sprintf("%d.%d", c.ID, k.ID)
	}
	return k
}

func (c *child) end(k call, r client.Result, err error) call {
	k.When.To, k.Outcome = c.Clock.now(), outcomeOf(err)
	if k.isRead() {
		k.Value, k.Token, k.Source, k.Stale = string(r.Value), r.CasID, r.Source, r.Stale
	}
	if k.Outcome == failed || k.Outcome == unknown || k.Outcome == broken {
		k.Err = err.Error()
	}
	c.send(message{Call: &k})
	return k
}

// perform makes a call and records it. A write is also recorded beforehand, as
// unknown, in case this process is killed.
func (c *child) perform(k call) call {
	if k = c.begin(k); k.isWrite() {
		c.send(message{Call: &k})
	}
	var (
		ctx  = context.Background()
		item = &memcache.Item{Key: k.Key, Value: []byte(k.Value), Expiration: int32(k.TTL.Seconds()), CasID: k.Token}
		r    client.Result
		err  error
	)
	switch k.Op {
	case opSet:
		err = c.cache.Set(ctx, item)
	case opDelete:
		err = c.cache.Delete(ctx, k.Key)
	case opCAS:
		err = c.cache.CompareAndSwap(ctx, item)
	case opAdd:
		err = c.cache.Add(ctx, item)
	case opIncrement:
		k.Number, err = c.cache.Increment(ctx, k.Key, 1)
	default:
		r, err = c.cache.Get(ctx, k.Key)
	}
	return c.end(k, r, err)
}

func outcomeOf(err error) outcome {
	switch {
	case err == nil:
		return ok
	case errors.Is(err, memcache.ErrCacheMiss):
		return miss
	case errors.Is(err, memcache.ErrNotStored), errors.Is(err, memcache.ErrCASConflict):
		return refused
	case errors.Is(err, client.ErrUnavailable):
		return failed
	case errors.Is(err, client.ErrOutcomeUnknown):
		return unknown
	}
	return broken
}
