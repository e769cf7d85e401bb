package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/twinring/twinring/client"
)

type syncCmd struct {
	From   tierName `required:"" placeholder:"TIER" help:"What to copy from: master, backup or redis."`
	To     tierName `required:"" placeholder:"TIER" help:"What to fill: backup, master or redis."`
	Rate   int      `default:"10000" placeholder:"N" help:"Keys to look at in a second; 0 is no limit (default: ${default})."`
	DryRun bool     `short:"n" help:"Count what would be copied, and change nothing."`
}

func (syncCmd) Help() string {
	return `It adds what the target lacks, with the time that each item has left. It is safe under live traffic: it never replaces a write, nor leaves a deleted value behind. You can stop it and run it again.

A restarted server is refilled unasked, and "twinring wait" fills a new one, so this is for a pool whose sweeps cannot run. It corrects no copy that differs: "twinring verify --repair" does.

A ring that is its source must run memcached 1.6.9. A long list of keys goes through a temporary file, in TMPDIR.`
}

type tierName client.Source

func (t *tierName) UnmarshalText(text []byte) error {
	for source := client.Master; source <= client.Redis; source++ {
		if strings.EqualFold(strings.TrimSpace(string(text)), source.String()) {
			*t = tierName(source)
			return nil
		}
	}
	return fmt.Errorf("%q is not master, backup or redis", text)
}

func (cmd syncCmd) Run(ctx context.Context, out output) error {
	r := syncReport{From: client.Source(cmd.From), To: client.Source(cmd.To), DryRun: cmd.DryRun}
	switch {
	case r.From == r.To:
		return usagef("a sync goes from one tier to another")
	case cmd.Rate < 0:
		return usagef("--rate cannot be negative")
	}
	as := operator // which repairs a copy of its own that goes unanswered
	if cmd.DryRun {
		as = observer
	}
	p, err := openQuietly(as)
	if err != nil {
		return err
	}
	defer p.close()
	items, err := itemsToSync(p.survey(ctx), r.From, r.To)
	if err != nil {
		return err
	}

	var bar progress
	what := fmt.Sprintf("%s to %s", r.From, r.To)
	bar.show(client.SweepProgress{What: what, Total: items})
	start := time.Now()
	r.SyncReport, err = p.admin.Sync(ctx, client.SyncOptions{
		From: r.From, To: r.To, Rate: cmd.Rate, DryRun: cmd.DryRun,
		Progress: func(sofar client.SyncReport) {
			bar.show(client.SweepProgress{What: what, Done: sofar.Copied + sofar.Present + sofar.Skipped, Total: items})
		},
	})
	bar.clear()
	r.Complete, r.Seconds = err == nil, time.Since(start).Seconds()
	if err := out.print(r); err != nil {
		return err
	}
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = errInterrupted
	}
	return fmt.Errorf("%w\nwhat was copied stays; run it again to finish", err)
}

// itemsToSync estimates the work, or says why it cannot be done.
func itemsToSync(servers []server, from, to client.Source) (items int, err error) {
	configured := make(map[client.Source]bool)
	for _, s := range servers {
		if configured[s.Tier] = true; unusable(s.State) && (s.Tier == from || s.Tier == to) {
			return 0, fmt.Errorf("%s is %s, so nothing was copied: %s", s.label(), s.State, s.Cause)
		}
		if s.Tier == from {
			items += s.items()
		}
	}
	switch {
	case (from == client.Redis || to == client.Redis) && !configured[client.Redis]:
		return 0, usagef("TWINRING_REDIS_URL is not set")
	case !configured[from] || !configured[to]:
		return 0, usagef("TWINRING_BACKUP is not set")
	}
	return items, nil
}

type syncReport struct {
	From   client.Source `json:"from"`
	To     client.Source `json:"to"`
	DryRun bool          `json:"dry_run"`
	client.SyncReport
	Complete bool    `json:"complete"`
	Seconds  float64 `json:"seconds"`
}

func (r syncReport) writeText(w io.Writer) {
	verb := "Copied"
	if r.DryRun {
		verb = "Would copy"
	}
	linef(w, "%s %d keys from %s to %s (%d already there, %d skipped, %.1f s).", verb, r.Copied, r.From, r.To, r.Present, r.Skipped, r.Seconds)
}
