package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/tier"
)

// fewGets is where a hit rate starts to mean something.
const fewGets = 100

type statsCmd struct {
	Watch      bool          `short:"w" help:"Repeat until interrupted, adding the hit rate and evictions of each interval."`
	Interval   time.Duration `default:"2s" placeholder:"TIME" help:"Time between repeats (default: ${default})."`
	Count      int           `placeholder:"N" help:"Watch, but stop after this many tables."`
	LowHitRate float64       `default:"80" placeholder:"PERCENT" help:"Flag a master whose hit rate is below this (default: ${default})."`
}

func (statsCmd) Help() string {
	return `It changes nothing. The hit rate is memcached's own get_hits / cmd_get, from all its clients. Only masters are flagged for a low one, since a backup is mostly asked for what a master lacks.

Exits with 1 if, in the last table, a server is down, overflowed or suspect, or fails for some keys.`
}

func (cmd statsCmd) Run(ctx context.Context, out output) error {
	switch {
	case cmd.Interval < 10*time.Millisecond:
		return usagef("--interval must be at least 10ms")
	case cmd.Count < 0:
		return usagef("--count cannot be negative")
	case !(cmd.LowHitRate >= 0 && cmd.LowHitRate <= 100):
		return usagef("--low-hit-rate must be between 0 and 100")
	case cmd.Count == 0 && !cmd.Watch:
		cmd.Count = 1
	}
	p, err := openQuietly(observer)
	if err != nil {
		return err
	}
	defer p.close()

	var last statsReport
	for n := 1; ; n++ {
		servers := p.survey(ctx)
		if ctx.Err() != nil {
			break
		}
		last = cmd.report(servers, last)
		last.Sweeps, _ = p.admin.Sweeps(ctx) // Redis's own row says why it cannot be asked
		if last.Lists, _ = p.admin.SharedLists(ctx); last.Lists != nil && last.Lists.Ring == client.Master {
			for i := range last.Servers {
				last.Servers[i].LowHitRate = false // the copy asks each new home for keys that it lacks
			}
		}
		if err := out.print(last); err != nil {
			return err
		}
		if n == cmd.Count || !tier.Sleep(ctx, cmd.Interval) {
			break
		}
	}
	switch {
	case last.Servers == nil:
		return errInterrupted
	case slices.ContainsFunc(last.Servers, func(s serverStats) bool { return unusable(s.State) || s.Degraded != "" }):
		return errFound
	}
	return nil
}

func unusable(state client.State) bool { return state == client.Down || disbelieved(state) }

func disbelieved(state client.State) bool {
	return state == client.Overflowed || state == client.Suspect
}

type statsReport struct {
	Time     time.Time              `json:"time"`
	Servers  []serverStats          `json:"servers"`
	Sweeps   []client.SweepProgress `json:"sweeps,omitempty"`
	Lists    *client.SharedLists    `json:"shared_lists,omitempty"`
	watching bool
}

type serverStats struct {
	nodeReport
	// Usage is nil if the server did not give it. Interval is nil too at first, and across a restart.
	Usage      *usage    `json:"usage"`
	Interval   *activity `json:"interval"`
	LowHitRate bool      `json:"low_hit_rate"`
}

type usage struct {
	UptimeSeconds uint64  `json:"uptime_seconds"`
	Items         *uint64 `json:"items"` // nil for Redis, which may hold others' keys
	Bytes         uint64  `json:"bytes"`
	LimitBytes    uint64  `json:"limit_bytes"`
	activity
	process string
}

type activity struct {
	Gets      uint64   `json:"gets"`
	Hits      uint64   `json:"hits"`
	HitRate   *float64 `json:"hit_rate"` // nil without gets
	Evictions uint64   `json:"evictions"`
}

func newActivity(gets, hits, evictions uint64) activity {
	a := activity{Gets: gets, Hits: hits, Evictions: evictions}
	if gets > 0 {
		a.HitRate = new(float64(hits) / float64(gets))
	}
	return a
}

func usageOf(s server) *usage {
	switch {
	case s.State == client.Down || s.err != nil:
		return nil
	case s.Tier != client.Redis:
		return &usage{
			UptimeSeconds: s.stats.number("uptime"), Items: new(s.stats.number("curr_items")),
			Bytes: s.stats.number("bytes"), LimitBytes: s.stats.number("limit_maxbytes"), process: s.stats["pid"],
			activity: newActivity(s.stats.number("cmd_get"), s.stats.number("get_hits"), s.stats.number("evictions")),
		}
	}
	var sum usage // Redis gets no hit rate, as its count is mostly of the journal's reads
	for _, info := range s.primaries {
		uptime := info.number("uptime_in_seconds")
		sum.UptimeSeconds = min(cmp.Or(sum.UptimeSeconds, uptime), uptime)
		sum.Bytes += info.number("used_memory")
		sum.LimitBytes += info.number("maxmemory")
		sum.Evictions += info.number("evicted_keys")
	}
	return &sum
}

// since returns nil if the counters started again after before.
func (u *usage) since(before *usage) *activity {
	if u == nil || before == nil || u.process != before.process || u.UptimeSeconds < before.UptimeSeconds ||
		u.Gets < before.Gets || u.Hits < before.Hits || u.Evictions < before.Evictions {
		return nil
	}
	return new(newActivity(u.Gets-before.Gets, u.Hits-before.Hits, u.Evictions-before.Evictions))
}

func (cmd statsCmd) report(servers []server, last statsReport) statsReport {
	r := statsReport{Time: time.Now(), watching: cmd.Count != 1}
	for _, s := range servers {
		now := serverStats{nodeReport: s.nodeReport, Usage: usageOf(s)}
		if i := slices.IndexFunc(last.Servers, func(before serverStats) bool { return before.Name == s.Name }); i >= 0 {
			now.Interval = now.Usage.since(last.Servers[i].Usage)
		}
		if now.Usage != nil && s.Tier == client.Master {
			judged := &now.Usage.activity
			if now.Interval != nil && now.Interval.Gets >= fewGets {
				judged = now.Interval
			}
			now.LowHitRate = judged.Gets >= fewGets && *judged.HitRate*100 < cmd.LowHitRate
		}
		r.Servers = append(r.Servers, now)
	}
	return r
}

func (r statsReport) writeText(w io.Writer) {
	header := []string{"SERVER", "STATE", "PENDING", "UPTIME", "ITEMS", "MEMORY", "HIT RATE", "EVICTIONS", "LATENCY"}
	if r.watching {
		linef(w, "%s", r.Time.Format(time.DateTime))
		header = append(header, "HIT RATE NOW", "EVICTIONS NOW")
	}
	row(w, header...)
	for _, s := range r.Servers {
		row(w, s.cells()[:len(header)]...)
	}
	for _, s := range r.Servers {
		if s.State != client.Up {
			linef(w, "! %s is %s: %s", s.Name, s.State, s.Cause)
		}
		if s.Slow {
			linef(w, "! %s is slow: it takes %s to answer", s.Name, s.latency())
		}
		if s.Degraded != "" {
			linef(w, "! %s fails for some keys: %s", s.Name, s.Degraded)
		}
		if s.LowHitRate {
			linef(w, "! %s has a low hit rate: look for a restart, a sync or a move into it, evictions, short TTLs, or keys that never exist", s.Name)
		}
	}
	if r.Lists != nil && r.Lists.Unsettled() {
		linef(w, "Move: %s", describeMove(r.Lists))
		for _, reason := range r.Lists.WaitingFor {
			linef(w, "! %s", reason)
		}
	}
	for _, s := range r.Sweeps {
		linef(w, "Sweep: %s", describeSweep(s))
	}
	if r.watching {
		linef(w, "")
	}
}

func (s serverStats) cells() []string {
	uptime, items, memory, overall := "-", "-", "-", (*activity)(nil)
	if u := s.Usage; u != nil {
		uptime, memory, overall = span(time.Duration(u.UptimeSeconds)*time.Second), humanize.IBytes(u.Bytes), &u.activity
		if u.LimitBytes > 0 {
			memory += " of " + humanize.IBytes(u.LimitBytes)
		}
		if u.Items != nil {
			items = strconv.FormatUint(*u.Items, 10)
		}
	}
	return slices.Concat([]string{s.label(), s.state(), strconv.Itoa(s.Pending), uptime, items, memory}, overall.cells(), []string{s.latency()}, s.Interval.cells())
}

func (a *activity) cells() []string {
	cells := []string{"-", "-"}
	if a != nil {
		if cells[1] = strconv.FormatUint(a.Evictions, 10); a.HitRate != nil {
			cells[0] = fmt.Sprintf("%.1f%%", *a.HitRate*100)
		}
	}
	return cells
}

func span(d time.Duration) string {
	if hours := int(d.Hours()); hours >= 48 {
		return fmt.Sprintf("%dd%dh", hours/24, hours%24)
	}
	return d.Round(time.Second).String()
}
