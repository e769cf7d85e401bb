package soak

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/integration/internal/workload"
)

// childVariable turns the test binary into a client process.
const childVariable = "TWINSOAK_CHILD"

// A briefing is the first thing that a client process reads.
type briefing struct {
	ID, Seat int
	Seed     uint64
	Clock    clock
	Addrs    []string // of its links, by node
}

// An order stops any traffic, makes its calls all at once, and is answered with a report.
type order struct {
	Calls   []history.Call
	Measure bool
	// Traffic, if not zero, is the epoch whose workload to start, and Began is when that epoch did.
	Traffic int
	Began   history.Moment
	Bursts  []burst
}

type report struct {
	Calls []history.Call
	Nodes []client.NodeStatus
	Usage usage
}

// A message has one of its fields.
type message struct {
	Call   *history.Call
	Fault  *history.Fault
	Report *report
}

// A clock is when the run began, in Unix nanoseconds.
type clock int64

func (c clock) now() history.Moment { return history.Moment(time.Now().UnixNano() - int64(c)) }

// watchStalls notes each time that this process is held up for long enough to look dead.
func (c clock) watchStalls(ctx context.Context, seat int, note func(history.Fault)) {
	for last := c.now(); ctx.Err() == nil; {
		time.Sleep(timeout / 10)
		now := c.now()
		if now-last > timeout {
			note(history.Fault{Kind: history.Stall, Node: history.EveryNode, Seat: seat, When: history.Span{From: last, To: now}})
		}
		last = now
	}
}

// A child is a client process, seen from the inside.
type child struct {
	briefing
	caller *workload.Caller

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
	cache, err := client.New(client.Config{
		Master: c.Addrs[:ringSize], Backup: c.Addrs[ringSize:history.Redis], RedisURL: "redis://" + c.Addrs[history.Redis],
		Timeout: timeout, Dial: c.dial, Logger: workload.NewLogger(c.Seat, nil, c.Clock.now, c.note),
	})
	if err != nil {
		return err
	}
	c.caller = &workload.Caller{ID: c.ID, Cache: cache, Now: c.Clock.now, Record: c.record}
	stopTraffic := func() {}
	for {
		var o order
		err := in.Decode(&o)
		stopTraffic()
		if errors.Is(err, io.EOF) {
			return cache.Close()
		} else if err != nil {
			return err
		}
		var calling sync.WaitGroup
		for i := range o.Calls {
			calling.Go(func() { o.Calls[i] = c.caller.Perform(o.Calls[i]) })
		}
		calling.Wait()
		r := report{Calls: o.Calls, Nodes: cache.Stats().Nodes}
		if o.Measure {
			r.Usage = c.measure()
		}
		if o.Traffic != 0 {
			stopTraffic = c.startTraffic(o)
		}
		c.send(message{Report: &r})
	}
}

func (c *child) measure() usage {
	runtime.GC()
	runtime.GC() // pools take two to empty
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	// Sweeps and surveys go on at rest, and start goroutines in bursts. Only one that has leaked is in every count.
	goroutines := runtime.NumGoroutine()
	for range 10 {
		time.Sleep(timeout / 4)
		goroutines = min(goroutines, runtime.NumGoroutine())
	}
	return usage{At: c.Clock.now(), Heap: int(m.HeapAlloc), Goroutines: goroutines}
}

// send is unbuffered, so what it has sent survives a kill.
func (c *child) send(m message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	exitOn(c.out.Encode(m))
}

func (c *child) record(k history.Call) { c.send(message{Call: &k}) }

func (c *child) note(f history.Fault) { c.send(message{Fault: &f}) }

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
			c.note(history.Fault{Kind: history.Silence, Node: history.Node(slices.Index(c.Addrs, addr)), Seat: c.Seat, When: history.Span{From: now - timeout, To: now}})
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
