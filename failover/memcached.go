package failover

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/marker"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

var errResent = errors.New("the connection broke, and the write may land a second time")

// memcachedStore is the [store] of one node in a ring.
type memcachedStore struct {
	*ring.Node
	given *tier.Cover
}

func newMemcachedStore(node *ring.Node) memcachedStore {
	s := memcachedStore{node, new(tier.Cover)}
	s.given.Give()
	return s
}

// node is nil for a replica that is none.
func (m *replica) node() *ring.Node {
	s, _ := m.store.(memcachedStore)
	return s.Node
}

func nodesOf(replicas []*replica) (nodes []*ring.Node) {
	for _, m := range replicas {
		if node := m.node(); node != nil {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func (s memcachedStore) close() error {
	s.Close()
	return nil
}

// makeRead fills in an empty command.
func (s memcachedStore) makeRead(cmd *ring.Command, key string, q *query) {
	if cmd.Verb, cmd.Key, cmd.Room = ring.Get, key, q.Room; q.inspects() {
		cmd.Verb, cmd.Bump = ring.Inspect, !q.NoBump
	}
	if q.covered {
		cmd.Cover = s.given
	}
}

func (s memcachedStore) StatusOf(string) *tier.Status { return s.Status() }

func (memcachedStore) PartialFault() error { return nil }

func (memcachedStore) abilities() abilities { return abilities{decide: true, keepNotices: true} }

func (s memcachedStore) ping(ctx context.Context) error {
	replies, err := s.Start(ctx, ring.Command{Verb: ring.Ping}).Wait(ctx)
	if err != nil {
		return err
	}
	return replies[0].Err
}

func (s memcachedStore) flush(context.Context) error { return s.Do(ring.Command{Verb: ring.Flush}).Err }

func (s memcachedStore) get(ctx context.Context, key string, q query) (snapshot, error) {
	commands := make([]ring.Command, 1)
	s.makeRead(&commands[0], key, &q)
	if err := s.Run(ctx, nil, commands); err != nil {
		return snapshot{}, err
	}
	return snapshotOfReply(&commands[0])
}

func (s memcachedStore) getAll(ctx context.Context, keys []string, q query) answers {
	commands := make([]ring.Command, len(keys))
	for i, key := range keys {
		s.makeRead(&commands[i], key, &q)
	}
	call := s.StartWith(ctx, commands)
	var replies []ring.Command
	return func(i int) (_ snapshot, err error) {
		if replies == nil {
			if replies, err = call.Wait(ctx); err != nil {
				return snapshot{}, err
			}
		}
		return snapshotOfReply(&replies[i])
	}
}

func (s memcachedStore) inspect(key string) (snapshot, error) {
	reply := s.Do(ring.On(ring.Inspect, key))
	return snapshotOfReply(&reply)
}

func (s memcachedStore) inspectAll(keys []string, values bool) answers {
	commands := make([]ring.Command, len(keys))
	for i, key := range keys {
		commands[i].Verb, commands[i].Key, commands[i].NoValue = ring.Inspect, key, !values
	}
	s.run(nil, commands)
	return func(i int) (snapshot, error) { return snapshotOfReply(&commands[i]) }
}

func (s memcachedStore) run(meanwhile func(), commands []ring.Command) {
	_ = s.Run(context.Background(), meanwhile, commands) // the only error is the context's
}

// bump reads a new item twice, since memcached spares only those that have been.
func (s memcachedStore) bump(key string) (found bool, reads int, err error) {
	for reply := (ring.Command{FirstUse: true}); reply.FirstUse && reads < 2; reads++ {
		reply = s.Do(ring.Command{Verb: ring.Inspect, Item: memcache.Item{Key: key}, NoValue: true, Bump: true})
		found, err = reply.Err == nil, ignoreMiss(reply.Err)
	}
	return found, reads, err
}

func (s memcachedStore) write(c change, meanwhile func()) receipt {
	if c.item != nil {
		commands := []ring.Command{writeCommand(&c)}
		s.run(meanwhile, commands)
		return receiptOf(&commands[0])
	}
	// Only its bytes tell whether the item was a marker.
	replies := s.DoAll(meanwhile, ring.Command{Verb: ring.Inspect, Item: memcache.Item{Key: c.key}, Cover: c.cover, Room: tier.NoRoom}, writeCommand(&c))
	r := receiptOf(&replies[1])
	// Another write may have come between the two commands, so the delete's answer counts.
	if r.removed = new(snapshot); replies[1].Err == nil {
		*r.removed, _ = snapshotOfReply(&replies[0])
		r.removed.found = true
	}
	return r
}

func (s memcachedStore) writeAll(changes []change) func(i int) receipt {
	commands := make([]ring.Command, len(changes))
	for i := range changes {
		commands[i] = writeCommand(&changes[i])
	}
	call := s.StartWith(context.Background(), commands)
	return func(i int) receipt { return receiptOf(&call.Replies()[i]) }
}

func writeCommand(c *change) ring.Command {
	switch {
	case c.item == nil:
		return ring.Command{Verb: ring.Delete, Item: memcache.Item{Key: c.key}, Cover: c.cover}
	case c.touch:
		return ring.Command{Verb: ring.Touch, Item: *c.item, Cover: c.cover}
	}
	return ring.Command{Verb: ring.Set, Item: *c.item, Cover: c.cover}
}

func receiptOf(reply *ring.Command) receipt {
	r := receipt{err: ignoreMiss(reply.Err), incarnation: reply.Incarnation}
	switch {
	case reply.Resent && !tier.Failed(r.err):
		r.err = tier.OutcomeUnknown(errResent)
	case reply.Verb == ring.Set && reply.Err == nil:
		r.token = reply.CasID
	}
	return r
}

// swap goes only to the process that was found empty, since an add has no token to tell it from the next:
//
//  1. We find the node empty, and read v from the source.
//  2. Z's write reaches the node, which then restarts.
//  3. Our add succeeds, and v is served in place of Z's write.
func (s memcachedStore) swap(c change, held snapshot) receipt {
	commands := []ring.Command{swapCommand(c.key, held, c.item)}
	if c.notice {
		commands = []ring.Command{{Verb: ring.Set, Item: *noticeOf(c.key, digestOf(c.item))}, commands[0]}
	}
	if !held.found {
		commands[0].OnlyOn = held.incarnation
	}
	replies := s.DoAll(nil, commands...)
	last := &replies[len(replies)-1]
	if last.Err == nil && c.item != nil && replies[0].Err != nil {
		return receipt{err: errNoNotice}
	}
	return receipt{err: last.Err, incarnation: last.Incarnation}
}

// voidTokens appends nothing to the item. Storing it again would undo a touch that came meanwhile.
func (s memcachedStore) voidTokens(held snapshot) error {
	replies := s.DoAll(nil, ring.On(ring.Append, held.Key), ring.On(ring.Inspect, held.Key))
	now, _ := snapshotOfReply(&replies[1])
	if err := cmp.Or(replies[0].Err, replies[1].Err); err != nil || now.digest() == held.digest() {
		return err
	}
	return memcache.ErrCASConflict
}

// lease swaps in a marker, to renew one too: a touch would extend whatever had replaced it.
func (s memcachedStore) lease(key string, id uint64, held snapshot) (snapshot, error) {
	item := &memcache.Item{Key: key, Flags: marker.Flags, Value: marker.New(marker.Lease, id), Expiration: int32(ReservationLife / time.Second)}
	replies := s.DoAll(nil, swapCommand(key, held, item), ring.On(ring.Inspect, key))
	if errors.Is(replies[0].Err, tier.ErrNoRoom) {
		return snapshot{}, replies[0].Err
	}
	return snapshotOfReply(&replies[1])
}

// swapCommand removes an item by storing an expired one, since delete takes no token.
func swapCommand(key string, held snapshot, item *memcache.Item) ring.Command {
	cmd := ring.Command{Verb: ring.CompareAndSwap, Item: memcache.Item{Key: key, Expiration: expiry.Past}}
	if item != nil {
		cmd.Item = *item
	}
	switch cmd.CasID = held.CasID; {
	case !held.found:
		cmd.Verb = ring.Add
	case held.CasID == 0: // CAS is disabled, so only removing is safe
		cmd.Verb = ring.Delete
	}
	return cmd
}

func snapshotOfReply(reply *ring.Command) (snapshot, error) {
	if reply.Err != nil {
		return snapshot{incarnation: reply.Incarnation}, ignoreMiss(reply.Err)
	}
	held := snapshotOfItem(&reply.Item)
	held.incarnation, held.withheld = reply.Incarnation, reply.Withheld
	return held, nil
}

func ignoreMiss(err error) error {
	if errors.Is(err, memcache.ErrCacheMiss) {
		return nil
	}
	return err
}
