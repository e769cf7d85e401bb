package ring

import (
	"bytes"
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/latency"
	"github.com/twinring/twinring/internal/spare"
	"github.com/twinring/twinring/internal/tier"
)

const (
	// maxBatch fits in the socket buffers. A larger batch could leave us still
	// writing requests while the server waits for us to read its replies.
	maxBatch = 64 << 10
	// largeCall is the weight from which a call travels alone.
	largeCall = 32 << 10
	// commandWeight stands for a command's header and reply.
	commandWeight = 64
	// lineSize is about what a request's line takes besides its key.
	lineSize = 16
	// manyKeys is where the replies to one call could be large enough to hold up others.
	manyKeys = 8
)

// A Node is one memcached server. Concurrent calls share its round trips.
type Node struct {
	health *tier.Health
	pool   *pool

	// Calls of one kind never wait for those of another.
	reads, multiReads, writes, large *batch.Queue[*Call]
	skipped                          atomic.Uint64
	roundTrips                       latency.Meter // of all but the large

	spareCalls *spare.Pool[Call] // a pointer, so that a Node stays comparable

	// largeKeys remembers the hashes of keys last seen with a large value, so
	// that small reads do not wait behind theirs. Forgetting one only costs time.
	largeKeys [1024]atomic.Uint64
	anyLarge  atomic.Bool // until then, no key is hashed
	seed      maphash.Seed
}

func newNode(name string, address Address, cfg Config, changes chan<- struct{}) *Node {
	n := &Node{seed: maphash.MakeSeed(), spareCalls: new(spare.Pool[Call])}
	n.pool = newPool(dialer{name: name, address: address, cfg: cfg, served: new(tier.Served), noteSize: n.noteSize})
	n.health = tier.NewHealth(func(ctx context.Context) error { return n.named(n.pool.probe(ctx)) }, func(*tier.Status) { tier.Signal(changes) }).
		Damp(tier.Damping{Timeout: cfg.Timeout, Dispensable: cfg.Dispensable})
	n.reads = batch.New(cfg.Timeout, maxBatch, n.runAndMeasure)
	n.multiReads = batch.New(cfg.Timeout, maxBatch, n.runAndMeasure)
	n.writes = batch.New(cfg.Timeout, maxBatch, n.runAndMeasure)
	n.large = batch.New(cfg.Timeout, 0, n.run)
	return n
}

// Name is the node's ring and id, such as "master-0".
func (n *Node) Name() string { return n.pool.name }

// Addr is the node's address as it was configured.
func (n *Node) Addr() string { return n.pool.address.Addr }

// Status says whether the node is up, and since when.
func (n *Node) Status() *tier.Status { return n.health.Status() }

// Spell is the former name of Status.
//
// Deprecated: use [Node.Status].
func (n *Node) Spell() *tier.Spell { return (*tier.Spell)(n.Status()) }

// Identity describes the server process last connected to.
func (n *Node) Identity() *Identity { return n.pool.identity.Load() }

// RoundTrips measures how long the node takes to answer small calls.
func (n *Node) RoundTrips() *latency.Meter { return &n.roundTrips }

// Skipped counts the calls that gave up waiting for their turn.
func (n *Node) Skipped() uint64 { return n.skipped.Load() }

// Queued is the number of calls that have yet to be sent.
func (n *Node) Queued() int {
	return n.reads.Len() + n.multiReads.Len() + n.writes.Len() + n.large.Len()
}

// Start sends one or more commands without waiting for the replies. ctx bounds
// only the wait for room in a full queue.
func (n *Node) Start(ctx context.Context, commands ...Command) *Call {
	return n.StartWith(ctx, slices.Clone(commands))
}

// StartWith is Start for commands that the call may keep, and answer in place.
func (n *Node) StartWith(ctx context.Context, commands []Command) *Call {
	call := newCall(commands)
	n.enqueue(ctx, n.queueFor(call), call)
	return call
}

// Get reads one key. The only error is ctx's.
func (n *Node) Get(ctx context.Context, key string) (*Command, error) {
	commands := []Command{On(Get, key)}
	if err := n.Run(ctx, nil, commands); err != nil {
		return nil, err
	}
	return &commands[0], nil
}

// Do runs one command and returns its reply.
func (n *Node) Do(command Command) Command {
	commands := []Command{command}
	_ = n.Run(context.Background(), nil, commands)
	return commands[0]
}

// DoAll is Run for a caller that cannot be cancelled. It returns the replies, and leaves the commands as they are.
func (n *Node) DoAll(meanwhile func(), commands ...Command) []Command {
	replies := slices.Clone(commands)
	_ = n.Run(context.Background(), meanwhile, replies)
	return replies
}

// Run replaces the commands with their replies. While they are on their way it calls meanwhile, if that is
// not nil, so one goroutine can keep several servers busy. The only error is ctx's, which may end only a read.
func (n *Node) Run(ctx context.Context, meanwhile func(), commands []Command) error {
	call := n.spareCall(commands)
	queue := n.queueFor(call)
	mayBlock := queue == n.large && commands[0].Verb != Get // a large write would hold up meanwhile
	if call.owner, call.meanwhile = ctx, meanwhile; mayBlock || !queue.RunAlone(call) {
		call.owner, call.meanwhile = nil, nil
		n.enqueue(ctx, queue, call)
	} else {
		meanwhile = call.meanwhile // nil if it has been called
	}
	if meanwhile != nil {
		meanwhile()
	}
	replies, err := call.Wait(ctx)
	if err != nil {
		return err
	}
	copy(commands, replies)
	n.release(call)
	for i := range commands {
		if commands[i].Verb == Inspect && commands[i].recache {
			n.handBack(&commands[i])
		}
	}
	return ctx.Err()
}

// handBack returns the right to recache that came with a reply, or the program that marked the item would
// never reload it. That changes the item's token, so the reply is given the new one, from a classic read.
func (n *Node) handBack(reply *Command) {
	now := n.DoAll(nil, Command{Verb: Delete, Item: memcache.Item{Key: reply.Key, CasID: reply.CasID}, recache: true}, On(Get, reply.Key))[1]
	if reply.recache = false; reply.readsValue() && reply.Withheld == 0 && now.Err == nil && now.Flags == reply.Flags && bytes.Equal(now.Value, reply.Value) {
		reply.CasID = now.CasID
	}
}

func (n *Node) runAndMeasure(calls []*Call) time.Duration { return n.roundTrips.Add(n.run(calls)) }

// run carries a batch to the server, and judges the node by how that goes. It returns
// the time of the last round trip, or zero.
func (n *Node) run(calls []*Call) (took time.Duration) {
	ctx, status := context.Background(), n.Status()
	if calls[0].owner != nil {
		ctx = calls[0].owner
	} else {
		defer func() {
			for _, call := range calls {
				n.release(call)
			}
		}()
	}
	err := status.Err
	if err == nil {
		if !calls[0].finished() && calls[0].next().flushes() {
			err = n.attemptFlush(ctx, calls)
		} else {
			took, err = n.attempt(ctx, calls)
		}
		if err = n.named(err); err == nil {
			return took
		}
		if ctx.Err() == nil {
			n.health.Fail(status, err)
		} else {
			n.Start(ctx, Command{Verb: Ping}) // or a frozen node would never be found out by impatient callers
		}
	}
	for _, call := range calls {
		call.fail(err)
	}
	return 0
}

// attempt tries a pooled connection and then a new one, since an idle
// connection may have died through no fault of the node's. The time that took counts as a wait in the queue.
func (n *Node) attempt(ctx context.Context, calls []*Call) (took time.Duration, err error) {
	if c := n.pool.take(); c != nil {
		began := time.Now()
		took, err := n.pool.use(ctx, c, calls)
		if err == nil || tier.IsTimeout(err) || ctx.Err() != nil {
			return took, err
		}
		for _, call := range calls {
			if !call.finished() && (!call.repeatable() || call.patience.RunsOut(time.Since(began), n.pool.cfg.Timeout)) {
				call.fail(n.named(err))
			}
		}
		calls = slices.DeleteFunc(slices.Clone(calls), (*Call).finished)
	}
	c, err := n.pool.await(ctx, maxConns)
	if err != nil {
		return 0, err
	}
	return n.pool.use(ctx, c, calls)
}

// named says in err which node it is about.
func (n *Node) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s (%s): %w", n.Name(), n.Addr(), err)
}

// Abandon takes the node out for good, so that the calls queued for it fail at once.
func (n *Node) Abandon() {
	n.health.Abandon(batch.ErrClosed)
	n.pool.abandon()
}

// Close finishes the calls in flight and closes every connection.
func (n *Node) Close() {
	n.reads.Close()
	n.multiReads.Close()
	n.writes.Close()
	n.large.Close()
	n.health.Close()
	n.pool.close()
}
