package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/discovery"
	"github.com/twinring/twinring/internal/placement"
	"github.com/twinring/twinring/internal/tier"
)

const (
	// lookUpEvery is in timeouts, but at least minLookUpEvery.
	lookUpEvery    = 25
	minLookUpEvery = time.Second
	lookUpFor      = 5 * time.Second
)

var errSharedNode = errors.New("the rings may share no node")

// wantedLists are the lists that a client's settings and discovery ask for.
type wantedLists struct {
	cfg    *Config
	rings  [2]*discovery.List
	latest atomic.Pointer[wanted]
}

type wanted struct {
	lists failover.Lists
	err   error // why they are not complete
}

func (cfg *Config) discover(entries []placement.Server) *discovery.List {
	return discovery.New(entries, discovery.Config{Resolver: cfg.resolver(), Dial: cfg.dialNode(), TLS: cfg.TLS, RenewTLS: cfg.tlsFiles.renewer(cfg.Logger, cfg.Timeout)})
}

func (w *wantedLists) isDynamic() bool { return w.rings[0].IsDynamic() || w.rings[1].IsDynamic() }

func (w *wantedLists) get() (failover.Lists, error) {
	latest := w.latest.Load()
	return latest.lists, latest.err
}

// refresh keeps the last lists that were complete, if the answers give none.
func (w *wantedLists) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, lookUpFor)
	defer cancel()
	var errs [2]error
	batch.Each(len(errs), func(i int) {
		if err := w.rings[i].Refresh(ctx); err != nil {
			errs[i] = badList(Master+Source(i), err)
		}
	})
	failure := errors.Join(errs[:]...)
	master, hasMaster := w.rings[0].Servers()
	backup, hasBackup := w.rings[1].Servers()
	next := &wanted{lists: failover.Lists{Master: w.listOf(master), Backup: w.listOf(backup)}}
	if !hasMaster || !hasBackup {
		next.err = failure
	}
	for _, s := range backup {
		if slices.ContainsFunc(master, func(other placement.Server) bool { return strings.EqualFold(s.Addr, other.Addr) }) {
			next.err = badList(Backup, fmt.Errorf("%q is also in the master ring; %w", s.Addr, errSharedNode))
		}
	}
	if last := w.latest.Load(); last == nil || last.err != nil || next.err == nil {
		w.latest.Store(next)
	}
	return cmp.Or(next.err, failure)
}

func (w *wantedLists) listOf(servers []placement.Server) failover.List {
	list := failover.List{Placement: w.cfg.Placement}
	for _, s := range servers {
		list.Servers = append(list.Servers, s.String())
	}
	return list
}

// follow logs only the first of a run of failures.
func (w *wantedLists) follow(ctx context.Context) {
	for failing := false; tier.Sleep(ctx, max(lookUpEvery*w.cfg.Timeout, minLookUpEvery)); {
		err := w.refresh(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			w.cfg.Logger.WarnContext(ctx, "twinring: discovery has failed, so the last list stands", "cause", err)
		}
		failing = err != nil
	}
}
