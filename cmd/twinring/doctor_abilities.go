package main

import (
	"context"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/batch"
)

// tryAbilities tries every memcached node that answers.
func (p *pool) tryAbilities(ctx context.Context, servers []server) {
	batch.Each(len(servers), func(i int) {
		if s := &servers[i]; s.Tier != client.Redis && s.State != client.Down {
			s.can, s.canErr = p.admin.Abilities(ctx, s.Name)
		}
	})
}

// checkAbilities lists what is off, and which promise that weakens.
func (d *diagnosis) checkAbilities(s server) {
	const noProxy = "If it is a proxy, list the nodes behind it instead, with the matching TWINRING_PLACEMENT."
	subject := s.label()
	if s.canErr != nil {
		d.warning("abilities-unknown", subject, "Its optional features could not be tried: "+s.canErr.Error(), remedy(s.canErr.Error()))
		return
	}
	if !s.can.CAS {
		d.problem("cas-disabled", subject, "CAS is off, so cas, Update and Fetch cannot work on its keys (P3, P4), and repairs remove its items instead of replacing them (P1).",
			"Restart it without -C.")
	}
	if !s.can.Stats {
		d.warning("no-stats", subject, "It has no `stats` of the process that holds its items, so a restart goes unnoticed. Its misses are then final (P1), and an old token can match (P3).", noProxy)
	}
	if !s.can.Meta {
		d.warning("old-memcached", subject, "It has no meta commands, so it cannot tell an item's TTL. Nothing is copied from it: refills and sync skip its items, and repairs and settling remove the other copies (P1, P5). refresh_ahead does nothing there.",
			"Upgrade it to memcached 1.6. "+noProxy)
	}
	if !s.can.Listing {
		d.warning("no-listing", subject, "It does not list its keys, so it is never swept, nor is anything that nobody reads refilled from it (P1, P8), and a flush is repeated instead of checked (P2).",
			"Run memcached 1.6.9 or later, without -X and -o no_lru_crawler. "+noProxy)
	}
	if !s.can.Flush {
		d.warning("no-flush", subject, "By its own account it takes no flush_all, so FlushAll fails (P2), and after an overflow it stays out until you empty it (P1).",
			"Restart memcached without -F, or mcrouter with --enable-flush-cmd. "+noProxy)
	}
}
