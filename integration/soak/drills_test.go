package soak

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/integration/internal/history"
)

// Drills stage what random traffic would all but never do. Their calls go into
// the same history, and the same checker judges them.

const raceKeys = 24

// race has every client write the same keys at once, each nearest to another tier.
func (r *run) race() (keys []string) {
	for i := range raceKeys {
		keys = append(keys, values.key(r.epoch, fmt.Sprint("race", i)))
	}
	var orders [seats]order
	first := r.rng.IntN(3)
	for i := range r.seats {
		for n := range history.NodeCount {
			if n/ringSize != (first+i)%3 {
				defer r.slowDown(i, history.Node(n), timeout/10+time.Duration(r.rng.Int64N(int64(timeout/10))))()
			}
		}
		for _, key := range keys {
			orders[i].Calls = append(orders[i].Calls, history.Call{Op: []history.Op{history.Set, history.Set, history.Set, history.Delete}[r.rng.IntN(4)], Key: key})
		}
	}
	r.askEach(func(seat int) order { return orders[seat] })
	return keys
}

// inspect records what each tier holds, read without twinring.
func (r *run) inspect(keys []string) {
	const recordHeader = 38
	for id, key := range keys {
		look := history.Call{ID: id, Op: history.Inspect, Key: key, Outcome: history.OK, When: history.Span{From: r.clock.now()}}
		homes := history.HomesOf(key, ringSize)
		for i, n := range homes[:2] {
			look.Held[i] = string(r.peek(n, key).Value)
		}
		record, err := r.redis.Get(r.t.Context(), "twinring:v:"+key).Result()
		if !errors.Is(err, redis.Nil) {
			require.NoError(r.t, err)
			look.Held[2] = record[recordHeader:]
			r.redisCopies++
		}
		look.When.To = r.clock.now()
		r.history.Record(look)
	}
}

func (r *run) peek(n history.Node, key string) memcache.Item {
	mc := memcache.New(r.servers[n].Addr()) // a pooled connection would not survive a restart
	defer mc.Close()
	mc.Timeout = patience
	item, err := mc.Get(key)
	if errors.Is(err, memcache.ErrCacheMiss) {
		return memcache.Item{}
	}
	require.NoError(r.t, err)
	return *item
}

func (r *run) shortLivedKey() string { return values.key(r.epoch, "short") }

// blackout reads an expired key with both rings cut off, and then with Redis too.
func (r *run) blackout() {
	seat, key := r.rng.IntN(seats), r.shortLivedKey()
	homes := history.HomesOf(key, ringSize)
	cutting := func(n history.Node, during func() error) func() error {
		return func() error {
			return r.inflict(fault{Fault: history.Fault{Kind: history.Cut, Node: n, Seat: seat}}, during)
		}
	}
	read := infallible(func() { r.call(seat, history.Call{Op: history.Get, Key: key}) })
	require.NoError(r.t, cutting(homes[0], cutting(homes[1], func() error {
		return errors.Join(read(), cutting(history.Redis, read)())
	}))())
}

// collide gives three items one cas id, which only the token's salt can tell apart:
//
//  1. A key gets the same id on its master and its backup, and a client takes its token.
//  2. The master is killed, and the client tries the token on the backup.
//  3. The key gets that id again on the new master, and the client tries once more.
func (r *run) collide() {
	holder, writer, key := r.rng.IntN(seats), r.rng.IntN(seats), values.key(r.epoch, "token")
	homes := history.HomesOf(key, ringSize)
	master, backup := homes[0], homes[1]

	id := max(r.spendIDs(master, 0), r.spendIDs(backup, 0)) + 2
	r.spendIDs(master, id-1)
	r.spendIDs(backup, id-1)
	r.call(writer, history.Call{Op: history.Set, Key: key})
	swap := history.Call{Op: history.CAS, Key: key, Token: r.call(holder, history.Call{Op: history.Get, Key: key}).Token}
	alike := r.peek(master, key).CasID == id && r.peek(backup, key).CasID == id

	require.NoError(r.t, r.inflict(fault{Fault: history.Fault{Kind: history.Kill, Node: master, Seat: history.EverySeat}}, infallible(func() {
		r.call(holder, history.Call{Op: history.Get, Key: key}) // or the swap would be lost on the dead connection
		r.call(holder, swap)
	})))
	r.awaitCalm()
	r.spendIDs(master, id-1)
	r.call(writer, history.Call{Op: history.Set, Key: key})
	if alike && r.peek(master, key).CasID == id {
		r.collisions++
	}
	fresh := r.call(holder, history.Call{Op: history.Get, Key: key})
	r.call(holder, swap)

	// The new item's own token works, and only once.
	swap.Token = fresh.Token
	r.call(holder, swap)
	r.call(writer, swap)
}

// spendIDs writes to n until it has issued the cas id upTo, and returns the last that it issued.
func (r *run) spendIDs(n history.Node, upTo uint64) uint64 {
	const filler = "filler"
	conn, err := net.Dial("tcp", r.servers[n].Addr())
	require.NoError(r.t, err)
	defer conn.Close()
	require.NoError(r.t, conn.SetDeadline(time.Now().Add(patience)))
	stream := bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn))
	spend := func(count uint64) uint64 {
		for range count - 1 {
			_, _ = stream.WriteString("set " + filler + " 0 0 0 noreply\r\n\r\n") // Flush reports the error
		}
		_, _ = stream.WriteString("set " + filler + " 0 0 0\r\n\r\n")
		require.NoError(r.t, stream.Flush())
		_, err := stream.ReadString('\n')
		require.NoError(r.t, err)
		return r.peek(n, filler).CasID
	}
	last := spend(1)
	if last < upTo {
		last = spend(upTo - last)
	}
	return last
}

func (r *run) valueKeys() (keys []string) {
	for i := range valueKeys {
		keys = append(keys, values.key(r.epoch, strconv.Itoa(i)))
	}
	return keys
}
