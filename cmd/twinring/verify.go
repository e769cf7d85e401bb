package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/twinring/twinring/client"
)

type verifyCmd struct {
	Repair bool `help:"Give each mirror what the master holds, or remove its copy if the master has none."`
	Sample bool `help:"Compare only the first keys that each server lists."`
	Keys   int  `default:"10000" placeholder:"N" help:"About how many keys a sample has (default: ${default})."`
	Rate   int  `default:"10000" placeholder:"N" help:"Keys to look at in a second; 0 is no limit (default: ${default})."`
}

func (verifyCmd) Help() string {
	return `It is safe under live traffic, and counts a copy as wrong only if a second look finds it unchanged. A copy differs from the master's item, is missing, or outlives it. That last is normal once a master evicts, and counts as wrong only if the master has evicted nothing. The share of keys with a wrong copy becomes the metric twinring_verify_differing_ratio in every client.

Exits with 1 if a copy is wrong, unless it has been repaired.`
}

func (cmd verifyCmd) Run(ctx context.Context, out output) error {
	switch {
	case cmd.Rate < 0:
		return usagef("--rate cannot be negative")
	case cmd.Keys < 1:
		return usagef("--keys must be at least 1")
	}
	var bar progress
	as, opts := observer, client.VerifyOptions{Repair: cmd.Repair, Rate: cmd.Rate, Progress: bar.show}
	if cmd.Repair {
		as = operator
	}
	if cmd.Sample {
		opts.Sample = cmd.Keys
	}
	p, err := openQuietly(as)
	if err != nil {
		return err
	}
	defer p.close()
	if p.hasOneTier() {
		return usagef("neither TWINRING_BACKUP nor TWINRING_REDIS_URL is set, so there is nothing to compare")
	}

	start := time.Now()
	bar.show(client.SweepProgress{What: "listing keys"})
	r := verifyReport{Repair: cmd.Repair, Sample: cmd.Sample}
	r.VerifyReport, err = p.admin.Verify(ctx, opts)
	bar.clear()
	if ctx.Err() != nil {
		err = errInterrupted
	}
	if err != nil && r.Compared == 0 {
		return err
	}
	r.Complete, r.Seconds, r.Share = err == nil, time.Since(start).Seconds(), float64(r.Differing)/float64(max(r.Compared, 1))
	if err := out.print(r); err != nil {
		return err
	}
	if err == nil && r.Differing > 0 && !cmd.Repair {
		return errFound
	}
	return err
}

type verifyReport struct {
	client.VerifyReport
	Share    float64 `json:"differing_share"`
	Repair   bool    `json:"repair"`
	Sample   bool    `json:"sample"`
	Complete bool    `json:"complete"`
	Seconds  float64 `json:"seconds"`
}

func (r verifyReport) writeText(w io.Writer) {
	if len(r.Discrepancies) > 0 {
		row(w, "TIER", "POLICY", "DIFFER", "MISSING", "OUTLIVE", "REPAIRED", "EXAMPLES")
	}
	for _, d := range r.Discrepancies {
		row(w, d.Tier.String(), d.Policy, strconv.Itoa(d.Differ), strconv.Itoa(d.Missing), strconv.Itoa(d.Outlive), strconv.Itoa(d.Repaired), strings.Join(d.Examples, " "))
	}
	outcome := "no copy is wrong"
	if r.Differing > 0 {
		outcome = fmt.Sprintf("%d (%.2f%%) had a wrong copy", r.Differing, 100*r.Share)
	}
	linef(w, "Compared %d keys in %.1f s, and %s. Left out %d that were changing.", r.Compared, r.Seconds, outcome, r.Changing)
}
