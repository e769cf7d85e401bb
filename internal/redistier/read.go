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
)

// A Copy is what Redis held under a key at one moment.
type Copy struct {
	// Record is nil if there was no value.
	Record *Record
	// Stamp differs for each write, and is empty if the key was absent.
	Stamp string
	// Run names the run of Redis that had the Record, and is zero if that did not say.
	Run uint64
	// Err says why the key could not be read.
	Err error
}

func copyOf(cmd *redis.Cmd) Copy {
	text, _ := cmd.Val().(string)
	stored := []byte(text)
	return Copy{Record: decode(stored), Stamp: string(stored[:min(len(stored), stampSize)])}
}

// Get returns the copy of each key.
func (s *Store) Get(ctx context.Context, keys ...string) []Copy {
	copies, byShard := make([]Copy, len(keys)), make(map[*shard][]wanted)
	for i, key := range keys {
		w := wanted{s.prefix + key, &copies[i]}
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
	into *Copy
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
	c := newCall(size, nil, commands...)
	c.asksRun, c.key = true, keys[0].key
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
		case !whole && isFull(commands[i]):
			long = append(long, w)
		default:
			if *w.into = copyOf(commands[i]); w.into.Record != nil {
				w.into.Run = c.run
			}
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
