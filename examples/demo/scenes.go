package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

const (
	rowsPerScene = 3
	// patience is how long a scene may run on, waiting for what it is meant to show.
	patience = 15 * time.Second
)

type scene struct {
	story string
	begin func(*demo) error
	// The scene is over once a row of twinring's has these outcomes, and lacks those.
	with, without []outcome
	// It also waits until only this many servers are out. If the next fault came
	// first, a repair could find no clean ring to copy from, and remove the key.
	out int
}

var scenes = []scene{
	{
		story: "All is well. The master ring answers.",
		begin: func(*demo) error { return nil },
		with:  []outcome{master}, without: []outcome{backup, redis},
	},
	{
		story: "Killing the master ring. The backup ring takes over.",
		begin: func(d *demo) error { return each(d.cluster.Master, (*testcluster.Server).Kill) },
		with:  []outcome{backup}, without: []outcome{master}, out: 2,
	},
	{
		story: "Killing the backup ring too. Redis answers. Some keys get a second to live,\n   and are then served marked as stale.",
		begin: func(d *demo) error {
			err := each(d.cluster.Backup, (*testcluster.Server).Kill)
			d.write(expiringKeys, 1)
			return err
		},
		with: []outcome{redis, stale}, without: []outcome{master, backup}, out: 4,
	},
	{
		story: "Restarting both rings, empty. Redis covers each key until it is next written.\n   The expired keys now miss, as they should.",
		begin: func(d *demo) error {
			return each(slices.Concat(d.cluster.Master, d.cluster.Backup), (*testcluster.Server).Restart)
		},
		with: []outcome{master}, without: []outcome{stale},
	},
	{
		story: "Writing every key. The master ring has them all again.",
		begin: func(d *demo) error { d.write(keys, 0); return nil },
		with:  []outcome{master}, without: []outcome{backup, redis},
	},
	{
		story: "Cutting one master node off, and changing every key. It keeps the old values.",
		begin: func(d *demo) error { d.link.Cut(); d.write(keys, 0); return nil },
		with:  []outcome{master, backup}, out: 1,
	},
	{
		story: "The node returns with its old values. twinring repairs it before trusting it.\n   Plain gomemcache serves them.",
		begin: func(d *demo) error { d.link.Heal(); return nil },
		with:  []outcome{master}, without: []outcome{backup, redis},
	},
}

func each(servers []*testcluster.Server, do func(*testcluster.Server) error) (err error) {
	for _, s := range servers {
		err = errors.Join(err, do(s))
	}
	return err
}

func (s scene) shownBy(row counts) bool {
	seen := func(o outcome) bool { return row[o] > 0 }
	unseen := func(o outcome) bool { return row[o] == 0 }
	return !slices.ContainsFunc(s.with, unseen) && !slices.ContainsFunc(s.without, seen)
}

func (d *demo) serversOut() (n int) {
	for _, node := range d.client.Stats().Nodes {
		if node.State != client.Up && node.State != client.Warming {
			n++
		}
	}
	return n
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
		case rows >= rowsPerScene && s.shownBy(row) && d.serversOut() == s.out:
			return nil
		case rows >= rowsPerScene && time.Since(start) > patience:
			return fmt.Errorf("twinring did not reach the expected state: %d servers are out, and %d should be", d.serversOut(), s.out)
		}
	}
}
