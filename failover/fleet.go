package failover

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twinring/twinring/internal/journal"
)

const announceEvery = 30 * time.Second

var (
	errLayoutsDiffer = errors.New("live clients disagree with this one about the rings")
	errFirstRelease  = errors.New("a client of the first release is live, and does not say which tiers it writes")
)

// A fleet is what this process knows of the other live clients. It is replaced, never changed.
type fleet struct {
	known bool // Redis has told us at least once, or there is none
	journal.News
	layouts []string // that differ from ours
	// fixed has the layouts of the clients that cannot follow a move.
	fixed []string
	// writers has, for each announcement, the tiers that it writes by prefix.
	writers []map[string]string
	// localPrefixes are those whose keys some client keeps in its local tier.
	localPrefixes []string
}

// announcement is our layout, a line that says so if we follow moves, and then a line for each rule: its tiers, a space and its prefix.
func (cfg *Config) announcement(layout string) string {
	lines := []string{layout}
	if cfg.sharesLists() {
		lines = append(lines, journal.FollowsMoves)
	}
	for _, prefix := range slices.Sorted(maps.Keys(cfg.Rules)) {
		tiers := Master.String()
		if cfg.Rules[prefix].Backup {
			tiers += "+" + Backup.String()
		}
		if cfg.Rules[prefix].Redis {
			tiers += "+" + Redis.String()
		}
		if cfg.Rules[prefix].LocalTTL > 0 {
			tiers += "+" + Local.String()
		}
		lines = append(lines, tiers+" "+prefix)
	}
	return strings.Join(lines, "\n")
}

// next takes in the news. What we knew before counts until it runs out, since Redis may have lost it.
// Clients that follow moves agree with each other, whatever lists they have last announced.
func (f *fleet) next(news journal.News, ownLayout string, followsMoves bool) *fleet {
	keep := func(now, before map[string]time.Time) {
		for text, at := range before {
			if time.Since(at) < journal.AnnouncementLife && at.After(now[text]) {
				now[text] = at
			}
		}
	}
	keep(news.Others, f.Others)
	keep(news.FirstRelease, f.FirstRelease)
	next := &fleet{known: true, News: news, fixed: slices.Collect(maps.Keys(news.FirstRelease))}
	var layouts []string
	for text := range news.Others {
		lines, byPrefix := strings.Split(text, "\n"), make(map[string]string)
		for _, line := range lines[1:] {
			if tiers, prefix, isRule := strings.Cut(line, " "); isRule {
				if byPrefix[prefix] = tiers; strings.Contains(tiers, Local.String()) {
					next.localPrefixes = append(next.localPrefixes, prefix)
				}
			}
		}
		if next.writers = append(next.writers, byPrefix); !slices.Contains(lines, journal.FollowsMoves) {
			next.fixed = append(next.fixed, lines[0])
		} else if !followsMoves {
			layouts = append(layouts, lines[0])
		}
	}
	next.fixed = slices.Compact(slices.Sorted(slices.Values(next.fixed)))
	layouts = slices.Compact(slices.Sorted(slices.Values(append(layouts, next.fixed...))))
	next.layouts = slices.DeleteFunc(layouts, func(layout string) bool { return layout == ownLayout })
	return next
}

// writes reports whether every other live client writes key to a tier. A copy in any other would miss their writes.
func (f *fleet) writes(key string, source Source) bool {
	for _, byPrefix := range f.writers {
		longest := ""
		for prefix := range byPrefix {
			if len(prefix) > len(longest) && strings.HasPrefix(key, prefix) {
				longest = prefix
			}
		}
		if tiers, ok := byPrefix[longest]; ok && !strings.Contains(tiers, source.String()) {
			return false
		}
	}
	return true
}

func (f *fleet) keepsLocally(key string) bool {
	return slices.ContainsFunc(f.localPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// obstacle says why nothing may be copied, unless an operator asks for it.
func (f *fleet) obstacle(asked bool) error {
	switch {
	case len(f.layouts) > 0:
		return errLayoutsDiffer
	case len(f.FirstRelease) > 0 && !asked:
		return errFirstRelease
	}
	return nil
}

// sweepsRun reports whether a server that needs a sweep can expect one.
func (p *pool) sweepsRun() bool {
	asked := p.sweepsAreAsked()
	return (asked || !p.cfg.NoAutoSweep) && p.fleet.Load().obstacle(asked) == nil
}

// sweepsAreAsked is also true during a move, which cannot end without them.
func (p *pool) sweepsAreAsked() bool {
	return p.waiters.Load() > 0 || p.placement.Load().phase() != journal.Stable
}

// announce tells the pool of this client, unless it is only an operator's, and learns of the others.
func (p *pool) announce(ctx context.Context, heard map[*journal.List]time.Time) error {
	if !p.journal.Shared() {
		return nil
	}
	layout, silent := p.layout(), p.cfg.Observer || p.cfg.Operator
	news, err := p.journal.Announce(ctx, journal.Announcement{Text: p.cfg.announcement(layout), Silent: silent, Heard: heard})
	if err != nil {
		return err
	}
	last := p.fleet.Load()
	next := last.next(news, layout, p.cfg.sharesLists())
	if p.fleet.Store(next); len(next.layouts) > 0 && !slices.Equal(next.layouts, last.layouts) && !silent {
		p.cfg.Logger.WarnContext(ctx, "twinring: other clients use other lists, so old values can be served and locks granted twice; see docs/resizing.md",
			"here", layout, "others", strings.Join(next.layouts, "; "))
	}
	return nil
}

func (v *vetter) announceIfDue(ctx context.Context) {
	lost := v.journal.ReturnedWithin(time.Since(v.announcedAt)) || v.redisChanged.After(v.announcedAt)
	if v.journal.Reachable() && (lost || time.Since(v.announcedAt) > announceEvery) {
		v.replicasOf(Redis)[0].runs.due.Store(true)
		if v.announce(ctx, v.heardSince(v.announcedAt)) == nil {
			v.announcedAt = time.Now()
		}
	}
}

// Layouts returns this client's description of the rings, and those of all the
// clients that have used the namespace in the last two minutes.
func (c *Chain) Layouts(ctx context.Context) (own string, inUse []string, err error) {
	own = c.pool.layout()
	if !c.pool.journal.Shared() {
		return own, nil, nil
	}
	news, err := c.pool.journal.Announce(ctx, journal.Announcement{Silent: true})
	if err != nil {
		return own, nil, err
	}
	return own, new(fleet).next(news, "", c.pool.cfg.sharesLists()).layouts, nil
}

// SweepObstacle says why other clients keep sweeps from starting unasked, and is nil if they do not.
func (c *Chain) SweepObstacle() error { return c.pool.fleet.Load().obstacle(false) }

// WantedLayout is the description of the lists that this client's own settings give.
func (c *Chain) WantedLayout() string {
	if m := c.pool.cfg.Membership; m != nil {
		wanted, _ := m.Wanted() // as much as is known
		return wanted.String()
	}
	return c.pool.cfg.Layout
}
