package redistier

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

// Redis answers a whole pipeline before it does anything else, and nothing says beforehand how
// large the values are. So a read takes only the start of each, and then the long ones a few at a time.
const (
	firstBytes   = 32 << 10
	shortPerCall = maxBatch / commandWeight
	// shortWeight makes a read of a few keys a large call, since their replies could hold up small ones.
	shortWeight = firstBytes / 8
	longPerCall = 8
	// longGuess stands for the size of a long value that has yet to be read. It is memcached's usual limit.
	longGuess = 1 << 20
)

// A Copy is what Redis held under a key at one moment.
type Copy struct {
	// Record is nil if there was no value.
	Record *Record
	// Stamp differs for each write, and is empty if the key was absent.
	Stamp string
	// Run names the run of Redis that had the Record, and is zero if that did not say.
	Run uint64
	// Withheld is not zero if the reader had no room for the Record's value, and is about its size.
	Withheld int
	// Err says why the key could not be read.
	Err error
}

func copyOf(cmd *redis.Cmd) Copy {
	text, _ := cmd.Val().(string)
	stored := []byte(text)
	return Copy{Record: decode(stored), Stamp: string(stored[:min(len(stored), stampSize)])}
}

// Get returns the copy of each key, without the values that room refuses.
func (s *Store) Get(ctx context.Context, room tier.Room, keys ...string) []Copy {
	copies, byShard := make([]Copy, len(keys)), make(map[*shard][]wanted)
	for i, key := range keys {
		w := wanted{s.prefix + key, room, &copies[i]}
		sh := s.shardAt(w.key)
		byShard[sh] = append(byShard[sh], w)
	}
	shards := slices.Collect(maps.Keys(byShard))
	batch.Each(len(shards), func(i int) {
		var long []wanted
		for some := range slices.Chunk(byShard[shards[i]], shortPerCall) {
			long = append(long, shards[i].read(ctx, some, false)...)
		}
		for some := range slices.Chunk(long, longPerCall) {
			shards[i].read(ctx, some, true)
		}
	})
	return copies
}

type wanted struct {
	key  string
	room tier.Room
	into *Copy
}

// take keeps what a command read from the server of that run, and reports whether the whole value has yet to be read.
func (w wanted) take(cmd *redis.Cmd, whole bool, run uint64) (long bool) {
	if long = !whole && isFull(cmd); long && w.room.Takes(longGuess) {
		return true
	}
	c := copyOf(cmd)
	switch {
	case c.Record == nil:
		run = 0
	case long:
		c.Record.Value, c.Withheld = nil, longGuess
	case !whole && !w.room.Takes(len(c.Record.Value)):
		c.Record.Value, c.Withheld = nil, len(c.Record.Value)
	}
	c.Run = run
	*w.into = c
	return false
}

// read takes one round trip. Unless it reads whole values, it returns the keys whose values are too long.
func (sh *shard) read(ctx context.Context, keys []wanted, whole bool) (long []wanted) {
	commands, size := make([]*redis.Cmd, len(keys)), 0
	for i, w := range keys {
		if whole {
			commands[i], size = Command("get", w.key), size+maxBatch
		} else {
			commands[i], size = Command("getrange", w.key, 0, firstBytes-1), size+shortWeight
		}
	}
	if len(keys) == 1 && !whole {
		size = 0 // so that many callers' reads share a round trip
	}
	c := newCall(0, nil, commands...)
	c.weight, c.asksRun, c.key = c.weight+size, true, keys[0].key
	err := sh.do(ctx, c)
	for i, w := range keys {
		own := err
		if errors.Is(err, ErrRefused) {
			own = sh.verdictOn(c, commands[i])
		}
		switch {
		case isWrongType(own): // like a record of another format, it reads as absent
		case own != nil:
			w.into.Err = tier.Unavailable(own)
		case w.take(commands[i], whole, c.run):
			long = append(long, w)
		}
	}
	return long
}

func isFull(start *redis.Cmd) bool {
	text, _ := start.Val().(string)
	return len(text) == firstBytes
}

// isWrongType reports whether another program has put something other than a string under a record's key.
func isWrongType(err error) bool { return err != nil && redis.HasErrorPrefix(err, "WRONGTYPE") }
