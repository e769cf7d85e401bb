package ring

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"sync/atomic"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

const (
	// lanes is how many batches of one kind can be in flight. More would shorten
	// the wait on a slow network, and cost connections.
	lanes = 2
	// maxBatch fits in the socket buffers. A larger batch could leave us still
	// writing requests while the server waits for us to read its replies.
	maxBatch = 64 << 10
	// bulky is the weight from which a call travels alone.
	bulky = 32 << 10
	// commandWeight stands for a command's header and reply.
	commandWeight = 64
)

// A Node is one memcached server. Concurrent calls share its round trips.
type Node struct {
	name    string
	address Address
	health  *tier.Health
	pool    *pool

	reads, writes, bulk *batch.Queue[*Call]

	// bulkyKeys remembers the hashes of keys last seen with a bulky value, so
	// that small reads do not wait behind theirs. Forgetting one only costs time.
	bulkyKeys [1024]atomic.Uint64
	seed      maphash.Seed
}

func newNode(name string, address Address, cfg Config, changes chan<- struct{}) *Node {
	n := &Node{name: name, address: address, seed: maphash.MakeSeed()}
	n.pool = newPool(dialer{name: name, address: address, cfg: cfg, noteSize: n.noteSize})
	n.health = tier.NewHealth(n.pool.probe, changes)
	n.reads = batch.New(lanes, maxBatch, n.run)
	n.writes = batch.New(lanes, maxBatch, n.run)
	n.bulk = batch.New(lanes, 0, n.run)
	return n
}

// Name is the node's ring and position, such as "master-0".
func (n *Node) Name() string { return n.name }

// Addr is the node's address as it was configured.
func (n *Node) Addr() string { return n.address.Addr }

// Spell says whether the node is up, and since when.
func (n *Node) Spell() *tier.Spell { return n.health.Spell() }

// Identity describes the server process last connected to.
func (n *Node) Identity() *Identity { return n.pool.identity.Load() }

// Start sends one or more commands without waiting for the replies. ctx bounds
// only the wait for room in a full queue.
func (n *Node) Start(ctx context.Context, commands ...Command) *Call {
	return n.submit(ctx, commands, (*batch.Queue[*Call]).Add)
}

// Send is Start for a caller that will wait at once. It may block until the replies are in.
func (n *Node) Send(ctx context.Context, commands ...Command) *Call {
	return n.submit(ctx, commands, (*batch.Queue[*Call]).AddOrRun)
}

// Do runs one command and returns its reply.
func (n *Node) Do(command Command) Command {
	return n.Send(context.Background(), command).Replies()[0]
}

func (n *Node) submit(ctx context.Context, commands []Command, add func(*batch.Queue[*Call], context.Context, *Call) error) *Call {
	call := newCall(commands)
	err := n.Spell().Err
	if err == nil {
		err = add(n.queueFor(call), ctx, call)
	}
	if err != nil {
		call.fail(err)
	}
	return call
}

func (n *Node) queueFor(call *Call) *batch.Queue[*Call] {
	queue := n.reads
	for i := range call.commands {
		c := &call.commands[i]
		call.weight += commandWeight + len(c.Key) + len(c.Value)
		if slot, hash := n.bulkySlot(c.Key); c.Verb <= Inspect && slot.Load() == hash {
			call.weight += bulky
		}
		if c.Verb != Get {
			queue = n.writes
		}
	}
	if call.weight >= bulky {
		return n.bulk
	}
	return queue
}

func (n *Node) bulkySlot(key string) (slot *atomic.Uint64, hash uint64) {
	hash = maphash.String(n.seed, key)
	return &n.bulkyKeys[hash%uint64(len(n.bulkyKeys))], hash
}

func (n *Node) noteSize(key string, size int) {
	if slot, hash := n.bulkySlot(key); size >= bulky {
		slot.Store(hash)
	} else if slot.Load() == hash {
		slot.Store(0)
	}
}

// run carries a batch to the server, and judges the node by how that goes.
func (n *Node) run(calls []*Call) {
	spell := n.Spell()
	err := spell.Err
	if err == nil {
		if err = n.attempt(calls); err == nil {
			return
		}
		err = fmt.Errorf("%s (%s): %w", n.name, n.Addr(), err)
		n.health.Fail(spell, err)
	}
	for _, call := range calls {
		call.fail(err)
	}
}

// attempt tries a pooled connection and then a new one, since an idle
// connection may have died through no fault of the node's.
func (n *Node) attempt(calls []*Call) error {
	if c := n.pool.take(); c != nil {
		err := n.pool.use(c, calls)
		if err == nil || tier.IsTimeout(err) {
			return err
		}
		for _, call := range calls {
			if !call.repeatable() {
				call.fail(fmt.Errorf("%s (%s): %w", n.name, n.Addr(), err))
			}
		}
		calls = slices.DeleteFunc(slices.Clone(calls), (*Call).finished)
	}
	c, err := n.pool.open(context.Background())
	if err != nil {
		return err
	}
	return n.pool.use(c, calls)
}

func (n *Node) close() {
	n.reads.Close()
	n.writes.Close()
	n.bulk.Close()
	n.health.Close()
	n.pool.close()
}
