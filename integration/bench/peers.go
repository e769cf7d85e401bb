package main

import (
	"context"
	"errors"
	"hash/crc32"

	pipelined "github.com/QuangTung97/go-memcache/memcache"
	"github.com/bradfitz/gomemcache/memcache"
	grafanas "github.com/grafana/gomemcache/memcache"
)

// The peers are other Go clients, which keep one copy on the master ring.

func openGrafana(_ context.Context, s setup) (*cache, error) {
	var servers grafanas.ServerList
	if err := servers.SetServers(s.master...); err != nil {
		return nil, err
	}
	mc := grafanas.NewFromSelector(&servers)
	mc.MaxIdleConns, mc.Timeout, mc.ConnectTimeout = s.callers, s.timeout, s.timeout
	return &cache{
		get: func(_ context.Context, key string) ([]byte, error) {
			item, err := mc.Get(key)
			if err != nil {
				return nil, err
			}
			return item.Value, nil
		},
		getMulti: func(_ context.Context, keys []string) (int, error) {
			items, err := mc.GetMulti(context.Background(), keys)
			return len(items), err
		},
		set: func(_ context.Context, item *memcache.Item) error {
			return mc.Set(&grafanas.Item{Key: item.Key, Value: item.Value})
		},
		increment: func(_ context.Context, key string) error {
			_, err := mc.Increment(key, 1)
			return err
		},
		close: func() error {
			mc.Close()
			return nil
		},
	}, nil
}

// A pipelinedRing has a go-memcache client for each node, since that library knows only one server.
type pipelinedRing []*pipelined.Client

func openGoMemcache(_ context.Context, s setup) (*cache, error) {
	var ring pipelinedRing
	for _, addr := range s.master {
		c, err := pipelined.New(addr, 1) // all callers share it, which is how it fills its pipeline
		if err != nil {
			return nil, errors.Join(err, ring.close())
		}
		ring = append(ring, c)
	}
	return &cache{get: ring.get, getMulti: ring.getMulti, set: ring.set, setMulti: ring.setMulti, close: ring.close}, nil
}

// home places keys as gomemcache does.
func (r pipelinedRing) home(key string) int {
	return int(crc32.ChecksumIEEE([]byte(key)) % uint32(len(r)))
}

func (r pipelinedRing) get(_ context.Context, key string) ([]byte, error) {
	p := r[r.home(key)].Pipeline()
	defer p.Finish()
	reply, err := p.MGet(key, pipelined.MGetOptions{CAS: true})()
	if err == nil && reply.Type != pipelined.MGetResponseTypeVA {
		err = memcache.ErrCacheMiss
	}
	return reply.Data, err
}

func (r pipelinedRing) set(_ context.Context, item *memcache.Item) error {
	p := r[r.home(item.Key)].Pipeline()
	defer p.Finish()
	_, err := p.MSet(item.Key, item.Value, pipelined.MSetOptions{})()
	return err
}

// inOneRoundTrip sends each node all its commands before it waits for any reply.
func inOneRoundTrip[R any](r pipelinedRing, n int, key func(i int) string, queue func(p *pipelined.Pipeline, i int) func() (R, error)) ([]R, error) {
	pipelines, waits, replies := make([]*pipelined.Pipeline, len(r)), make([]func() (R, error), n), make([]R, n)
	for i, c := range r {
		pipelines[i] = c.Pipeline()
		defer pipelines[i].Finish()
	}
	for i := range n {
		waits[i] = queue(pipelines[r.home(key(i))], i)
	}
	for _, p := range pipelines {
		p.Execute()
	}
	for i, wait := range waits {
		var err error
		if replies[i], err = wait(); err != nil {
			return nil, err
		}
	}
	return replies, nil
}

func (r pipelinedRing) getMulti(_ context.Context, keys []string) (found int, err error) {
	replies, err := inOneRoundTrip(r, len(keys), func(i int) string { return keys[i] }, func(p *pipelined.Pipeline, i int) func() (pipelined.MGetResponse, error) {
		return p.MGet(keys[i], pipelined.MGetOptions{CAS: true})
	})
	for _, reply := range replies {
		if reply.Type == pipelined.MGetResponseTypeVA {
			found++
		}
	}
	return found, err
}

func (r pipelinedRing) setMulti(_ context.Context, items []*memcache.Item) error {
	_, err := inOneRoundTrip(r, len(items), func(i int) string { return items[i].Key }, func(p *pipelined.Pipeline, i int) func() (pipelined.MSetResponse, error) {
		return p.MSet(items[i].Key, items[i].Value, pipelined.MSetOptions{})
	})
	return err
}

func (r pipelinedRing) close() (err error) {
	for _, c := range r {
		err = errors.Join(err, c.Close())
	}
	return err
}
