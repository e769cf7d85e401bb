package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

const (
	rowsPerScene = 3
	// patience, in timeouts, is how long a scene may run on, waiting for what it is meant to show.
	patience = 150
)

type scene struct {
	story string
	begin func(*demo) error
	// The scene is over once a row of twinring's has these outcomes, and lacks those.
	with, without []outcome
	// It also waits until only this many servers are out. If the next fault came
	// first, a repair could find no clean ring to copy from, and remove the key.
	out int
	// until, if not nil, must hold as well.
	until func(client.Stats) bool
}

var scenes = []scene{
	{
		story: "All is well. The master ring answers.",
		begin: func(*demo) error { return nil },
		with:  []outcome{master}, without: []outcome{backup, redis},
	},
	{
		story: "One master node turns slow. twinring's hedged reads ask the backup too.\n   Plain gomemcache waits, and gets far less done.",
		begin: func(d *demo) error {
			d.eachLink(func(l testcluster.Link) { l.SetDelay(d.timeout / 4) })
			return nil
		},
		with: []outcome{master, backup},
	},
	{
		story: "Killing the master ring. The backup ring takes over.",
		begin: func(d *demo) error {
			d.eachLink(func(l testcluster.Link) { l.SetDelay(0) })
			return each(d.masters(), (*testcluster.Server).Kill)
		},
		with: []outcome{backup}, without: []outcome{master}, out: 2,
	},
	{
		story: "Killing the backup ring too. Redis answers. Some keys get a second to live,\n   and are then served marked as stale.",
		begin: func(d *demo) error {
			err := each(d.ourServers.Backup, (*testcluster.Server).Kill)
			d.write(expiringKeys, 1)
			return err
		},
		with: []outcome{redis, stale}, without: []outcome{master, backup}, out: 4,
	},
	{
		story: "Restarting both rings, empty. Redis answers until twinring has refilled them,\n   with no operator. The expired keys now miss, as they should.",
		begin: func(d *demo) error {
			return each(append(d.masters(), d.ourServers.Backup...), (*testcluster.Server).Restart)
		},
		with: []outcome{master}, without: []outcome{backup, redis, stale}, until: isHealed,
	},
	{
		story: "Cutting one master node off, and changing every key. It keeps the old values.",
		begin: func(d *demo) error { d.eachLink(testcluster.Link.Cut); d.write(keys, 0); return nil },
		with:  []outcome{master, backup}, out: 1,
	},
	{
		story: "The node returns with its old values. twinring repairs it before trusting it.\n   Plain gomemcache serves them.",
		begin: func(d *demo) error { d.eachLink(testcluster.Link.Heal); return nil },
		with:  []outcome{master}, without: []outcome{backup, redis},
	},
	{
		story: "Deploying a master ring with one node fewer. twinring moves the keys first.\n   Plain gomemcache misses them.",
		begin: func(d *demo) error { return d.deploy(1) },
		with:  []outcome{master}, without: []outcome{backup, redis}, until: hasMoved,
	},
}

func isHealed(s client.Stats) bool {
	return !slices.ContainsFunc(s.Nodes, func(n client.NodeStatus) bool { return n.State != client.Up })
}

func hasMoved(s client.Stats) bool { return s.Move.Epoch > 1 && s.Move.Ring == 0 }

func (s scene) shownBy(row counts) bool {
	seen := func(o outcome) bool { return row[o] > 0 }
	unseen := func(o outcome) bool { return row[o] == 0 }
	return !slices.ContainsFunc(s.with, unseen) && !slices.ContainsFunc(s.without, seen)
}

func (s scene) isReachedBy(stats client.Stats) bool {
	out := 0
	for _, node := range stats.Nodes {
		if node.State != client.Up && node.State != client.Warming {
			out++
		}
	}
	return out == s.out && (s.until == nil || s.until(stats))
}

func (d *demo) play(ctx context.Context, s scene) error {
	if err := s.begin(d); err != nil {
		return err
	}
	d.printHeader()
	for rows, start := 1, time.Now(); ; rows++ {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(d.pace):
		}
		row := d.ours.takeRow()
		d.printRow(row, d.plain.takeRow())
		switch err := d.ours.misbehaviour(); {
		case err != nil:
			return err
		case rows >= rowsPerScene && s.shownBy(row) && s.isReachedBy(d.clients.ours.Stats()):
			return nil
		case rows >= rowsPerScene && time.Since(start) > patience*d.timeout:
			return fmt.Errorf("twinring did not reach the expected state: %+v", d.clients.ours.Stats().Nodes)
		}
	}
}
