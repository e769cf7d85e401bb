package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/client"
)

const (
	keys = 200
	// The first keys are the ones that a scene lets expire. Traffic only reads them.
	expiringKeys = 20

	callers   = 8
	thinkTime = 8 * time.Millisecond
)

type outcome int

const (
	master outcome = iota
	backup
	redis
	stale
	missed
	failed
	old
	outcomes
)

type counts [outcomes]int

// A record is a row of the database that the cache stands in front of.
type record struct {
	sync.Mutex // held across a call, so that the right answer is known
	version    int
	expiring   bool
}

// A service reads and writes through a cache, and checks every answer.
type service struct {
	prefix  string
	inUse   sync.Locker // keeps a deploy from closing the client during a call
	get     func(key string) (client.Result, error)
	set     func(*memcache.Item) error
	records [keys]record

	mu         sync.Mutex
	row, total counts
	fault      error
}

func onTwinring(c *clients) *service {
	return &service{
		prefix: "twinring:", inUse: c.RLocker(),
		get: func(key string) (client.Result, error) { return c.ours.Get(context.Background(), key) },
		set: func(item *memcache.Item) error { return c.ours.Set(context.Background(), item) },
	}
}

func onPlain(c *clients) *service {
	get := func(key string) (client.Result, error) {
		item, err := c.plain.Get(key)
		if err != nil {
			return client.Result{}, err
		}
		return client.Result{Value: item.Value, Source: client.Master}, nil
	}
	return &service{prefix: "plain:", inUse: c.RLocker(), get: get, set: func(item *memcache.Item) error { return c.plain.Set(item) }}
}

func (s *service) key(i int) string { return s.prefix + strconv.Itoa(i) }

// serve is one caller, for whom one call in twenty is a write.
func (s *service) serve(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(thinkTime) {
		s.inUse.Lock()
		if i := rand.IntN(keys); i >= expiringKeys && rand.IntN(20) == 0 {
			s.change(i, 0)
		} else {
			s.read(i)
		}
		s.inUse.Unlock()
	}
}

func (s *service) change(i int, seconds int32) {
	s.records[i].Lock()
	defer s.records[i].Unlock()
	s.records[i].version++
	s.store(i, seconds)
}

func (s *service) store(i int, seconds int32) {
	s.records[i].expiring = seconds > 0
	if err := s.set(&memcache.Item{Key: s.key(i), Value: []byte(strconv.Itoa(s.records[i].version)), Expiration: seconds}); err != nil {
		s.count(failed, fmt.Errorf("set %s: %w", s.key(i), err))
	}
}

func (s *service) read(i int) {
	rec, key := &s.records[i], s.key(i)
	rec.Lock()
	defer rec.Unlock()
	var early error // a miss or a stale value is fair only for a key that can expire
	if !rec.expiring {
		early = fmt.Errorf("%s was missing or stale, though it never expires", key)
	}
	switch r, err := s.get(key); {
	case errors.Is(err, memcache.ErrCacheMiss):
		s.count(missed, early)
		s.store(i, 0)
	case err != nil:
		s.count(failed, fmt.Errorf("get %s: %w", key, err))
	case string(r.Value) != strconv.Itoa(rec.version):
		s.count(old, fmt.Errorf("%s gave version %q of %s, not %d", r.Source, r.Value, key, rec.version))
	case r.Stale:
		s.count(stale, early)
	case r.Source == client.Master:
		s.count(master, nil)
	case r.Source == client.Backup:
		s.count(backup, nil)
	default:
		s.count(redis, nil)
	}
}

func (s *service) count(o outcome, fault error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.row[o]++
	s.total[o]++
	if s.fault == nil {
		s.fault = fault
	}
}

func (s *service) takeRow() (row counts) {
	s.mu.Lock()
	defer s.mu.Unlock()
	row, s.row = s.row, counts{}
	return row
}

// misbehaviour returns the first thing that a sound cache would not have done.
func (s *service) misbehaviour() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fault
}
