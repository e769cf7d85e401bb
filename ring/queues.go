package ring

import (
	"context"
	"hash/maphash"
	"sync/atomic"

	"github.com/twinring/twinring/internal/batch"
)

func (n *Node) enqueue(ctx context.Context, queue *batch.Queue[*Call], call *Call) {
	err := n.Status().Err
	if err == nil {
		if call.node, call.done = n, call.wake; call.done == nil {
			call.done = make(chan struct{})
		}
		call.holders.Add(1)
		err = queue.Add(ctx, call)
	}
	if err != nil {
		call.fail(err)
	}
}

func (n *Node) queueFor(call *Call) *batch.Queue[*Call] {
	queue, many := n.reads, len(call.commands) >= manyKeys
	if many {
		queue = n.multiReads
	}
	for i := range call.commands {
		c := &call.commands[i]
		call.size += commandWeight + len(c.Key) + len(c.Value)
		if c.Verb == Set {
			n.noteSize(c.Key, len(c.Value))
		} else if c.readsValue() && n.isLarge(c.Key) {
			call.weight += largeCall
		}
		if c.Verb > Inspect || c.Verb == Inspect && !many {
			queue = n.writes
		}
		if c.flushes() { // it travels alone: see attemptFlush
			call.weight += largeCall
		}
	}
	if call.weight += call.size; call.weight >= largeCall {
		return n.large
	}
	return queue
}

func (n *Node) largeSlot(key string) (slot *atomic.Uint64, hash uint64) {
	hash = maphash.String(n.seed, key)
	return &n.largeKeys[hash%uint64(len(n.largeKeys))], hash
}

func (n *Node) isLarge(key string) bool {
	if !n.anyLarge.Load() {
		return false
	}
	slot, hash := n.largeSlot(key)
	return slot.Load() == hash
}

func (n *Node) noteSize(key string, size int) {
	if size < largeCall && !n.anyLarge.Load() {
		return
	}
	if slot, hash := n.largeSlot(key); size >= largeCall {
		slot.Store(hash)
		n.anyLarge.Store(true)
	} else if slot.Load() == hash {
		slot.Store(0)
	}
}
