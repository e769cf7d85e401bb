package redistier

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/redisinfo"
	"github.com/twinring/twinring/internal/tier"
)

// runOf hashes the run_id in a reply to INFO. A restart or a failover changes it.
func runOf(info *redis.StringCmd) uint64 {
	if id := redisinfo.Field(info, "run_id"); id != "" {
		return xxhash.Sum64String(id)
	}
	return 0
}

// canAsk is false for a go-redis Ring, whose one batch goes to several servers.
func (s *Store) canAsk() bool {
	_, isRing := s.cfg.Client.(*redis.Ring)
	return !isRing
}

// askEach asks every shard for sections of INFO.
func (s *Store) askEach(ctx context.Context, sections ...string) (map[string]Info, error) {
	s.shardAt(s.prefix) // which finds a Cluster's shards
	shards := s.shards()
	infos, errs := make([]Info, len(shards)), make([]error, len(shards))
	batch.Each(len(shards), func(i int) {
		key := shards[i].spareKey()
		infos[i], errs[i] = s.DoNow(ctx, key, sections, Command("exists", key))
	})
	byAddr := make(map[string]Info)
	for i, sh := range shards {
		byAddr[sh.addr] = infos[i]
	}
	return byAddr, errors.Join(errs...)
}

// MayHaveNewRun reports whether there has been a sign of one since the last call.
func (s *Store) MayHaveNewRun() bool { return s.scripts.FoundUnknown() }

// Runs names the run of each shard, as a [Copy] does, in order. It returns none unless all of them say.
func (s *Store) Runs(ctx context.Context) (runs []uint64, err error) {
	infos, err := s.askEach(ctx, "server")
	if err != nil || !s.canAsk() {
		return nil, err
	}
	for _, info := range infos {
		runs = append(runs, runOf(info[0]))
	}
	if slices.Sort(runs); runs[0] == 0 {
		return nil, nil
	}
	return runs, nil
}

// Occupancy describes each shard, with other programs' keys.
func (s *Store) Occupancy(ctx context.Context) (map[string]tier.Occupancy, error) {
	infos, err := s.askEach(ctx, "stats", "keyspace")
	if err != nil {
		return nil, err
	}
	shards := make(map[string]tier.Occupancy)
	for addr, info := range infos {
		var o tier.Occupancy
		o.Evicted, _ = strconv.ParseUint(info.Field("evicted_keys"), 10, 64)
		for _, database := range strings.Split(info[1].Val(), ":keys=")[1:] {
			count, _, _ := strings.Cut(database, ",")
			keys, _ := strconv.ParseUint(count, 10, 64)
			o.Items += keys
		}
		shards[addr] = o
	}
	return shards, nil
}
