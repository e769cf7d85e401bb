package main

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/twinring/twinring/client"
)

type waitCmd struct {
	Timeout time.Duration `placeholder:"TIME" help:"Give up after this long, as in 10m (default: never)."`
}

func (waitCmd) Help() string {
	return `The pool is whole when every server is up, believed and filled, and has missed nothing, and no move is wanted or under way. Call this between the nodes of a rolling restart, and after a change to the lists. It says what it is waiting for, and repairs and sweeps by itself if no client does, also with TWINRING_AUTO_SWEEP=off. Its first run fills the backup ring and Redis.

Exits with 0 once the pool is whole, 1 if the time runs out first, and 3 if a node cannot list its keys.`
}

func (cmd waitCmd) Run(ctx context.Context, out output) error {
	if cmd.Timeout < 0 {
		return usagef("--timeout cannot be negative")
	}
	start, limited := time.Now(), ctx
	if cmd.Timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, cmd.Timeout)
		defer cancel()
	}
	p, err := openQuietly(operator)
	if err != nil {
		return err
	}
	defer p.close()
	if p.hasOneTier() {
		return usagef("neither TWINRING_BACKUP nor TWINRING_REDIS_URL is set, so the pool can lose no server")
	}

	var (
		r   waitReport
		bar progress
	)
	err = p.admin.Wait(limited, func(now client.Waiting) {
		for _, reason := range now.For {
			if !slices.Contains(r.For, reason) {
				bar.clear()
				warn("waiting: %s", reason)
			}
		}
		if r.Waiting = now; len(now.Sweeps) > 0 {
			bar.show(now.Sweeps[0])
		} else {
			bar.clear()
		}
	})
	bar.clear()
	switch {
	case ctx.Err() != nil:
		return errInterrupted
	case err == nil:
		r = waitReport{Whole: true}
		p.warnOfOtherLists(ctx)
	case !errors.Is(err, context.DeadlineExceeded):
		return err
	}
	r.Seconds = time.Since(start).Seconds()
	if err := out.print(r); err != nil || r.Whole {
		return err
	}
	return errFound
}

// warnOfOtherLists is for a wait that ran before the deploy had reached any client, and so found no move to wait for.
func (p *pool) warnOfOtherLists(ctx context.Context) {
	if lists, _ := p.admin.SharedLists(ctx); lists != nil && lists.Lists.String() != p.admin.WantedLayout() {
		warn("the pool uses [%s], but here the settings give [%s], which no client wants. Stop no node that is still in use.", lists.Lists, p.admin.WantedLayout())
	}
}

type waitReport struct {
	Whole bool `json:"whole"`
	client.Waiting
	Seconds float64 `json:"seconds"`
}

func (r waitReport) writeText(w io.Writer) {
	if r.Whole {
		linef(w, "The pool is whole (%.1f s).", r.Seconds)
		return
	}
	linef(w, "The pool is not known to be whole after %.1f s.", r.Seconds)
	for _, reason := range r.For {
		linef(w, "! %s", reason)
	}
	for _, s := range r.Sweeps {
		linef(w, "Sweep: %s", describeSweep(s))
	}
}
