package failover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/journal"
	serverlist "github.com/twinring/twinring/internal/placement"
	"github.com/twinring/twinring/ring"
)

// Membership lets a chain's lists change while it runs. With Redis it follows the pool's, which
// move once every client wants the same. Without Redis it takes up the lists that it wants at once.
type Membership struct {
	// Started are the lists of [Config.Master] and [Config.Backup].
	Started Lists
	// Wanted must not block. With an error, it returns as much of the lists as is known.
	Wanted func() (Lists, error)
	// Ring describes the ring of a list, which may be any client's.
	Ring func(context.Context, Source, List) (ring.Config, error)
	// MoveAfter is how long every client must have wanted the same lists before they are taken up.
	MoveAfter time.Duration
	// Name tells operators which process this is.
	Name string
}

// A List is a ring's nodes, with one entry of a server list for each, and how keys are placed on them.
type List struct {
	Placement string   `json:"placement,omitempty"`
	Servers   []string `json:"servers,omitempty"`
}

// Lists are those of both rings.
type Lists struct {
	Master List `json:"master"`
	Backup List `json:"backup,omitzero"`
}

func (l List) equal(other List) bool {
	return slices.Equal(l.Servers, other.Servers) && (l.Placement == other.Placement || len(l.Servers) == 0)
}

// String is the layout that a client with these lists announces.
func (l Lists) String() string {
	placement := l.Master.Placement
	if len(l.Backup.Servers) > 0 && l.Backup.Placement != placement {
		placement += "," + l.Backup.Placement
	}
	return fmt.Sprintf("placement=%s master=%s backup=%s", placement, strings.Join(l.Master.Servers, ","), strings.Join(l.Backup.Servers, ","))
}

func (l Lists) hash() string { return strconv.FormatUint(xxhash.Sum64String(l.String()), 16) }

func (l Lists) of(source Source) List {
	if source == Master {
		return l.Master
	}
	return l.Backup
}

func listOf(r journal.Ring) List { return List{r.Placement, r.Servers} }

func listsOf(m *journal.Membership) Lists { return Lists{listOf(m.Master), listOf(m.Backup)} }

// ringIn returns the list that is read.
func ringIn(m *journal.Membership, source Source) *journal.Ring {
	if source == Master {
		return &m.Master
	}
	return &m.Backup
}

func movingIn(m *journal.Membership) Source {
	if m.Moving == Master.String() {
		return Master
	}
	return Backup
}

// addresses has an empty one for an entry that cannot be read, which [Membership.Ring] reports.
func (l List) addresses() []string {
	addresses := make([]string, len(l.Servers))
	for i, entry := range l.Servers {
		if servers, err := serverlist.ParseServers(entry); err == nil && len(servers) == 1 {
			addresses[i] = ring.Address{Network: servers[0].Network, Addr: servers[0].Addr}.Canonical().Addr
		}
	}
	return addresses
}

// succeed gives ids to the nodes of a list that is to follow last. One that stays keeps its own. The
// first nodes of a ring take their positions, so that they have the names that a fixed list gives them.
func succeed(last journal.Ring, next List) journal.Ring {
	r := journal.Ring{Placement: next.Placement, Servers: next.Servers, NextID: last.NextID}
	ids := make(map[string]int)
	for i, address := range listOf(last).addresses() {
		ids[address] = last.IDs[i]
	}
	for _, address := range next.addresses() {
		id, known := ids[address]
		if !known {
			id, ids[address] = r.NextID, r.NextID
		}
		if r.IDs = append(r.IDs, id); !known || last.NextID == 0 {
			r.NextID++
		}
	}
	return r
}

// membershipOf returns a stable one with the wanted lists. last may be nil.
func membershipOf(wanted Lists, last *journal.Membership) *journal.Membership {
	last = cmp.Or(last, &journal.Membership{})
	return &journal.Membership{
		Step: last.Step + 1, Epoch: last.Epoch + 1, Phase: journal.Stable,
		Master: succeed(last.Master, wanted.Master), Backup: succeed(last.Backup, wanted.Backup),
	}
}

// tiersOf opens the nodes of m's lists, except those that are open already.
func (p *pool) tiersOf(ctx context.Context, m *journal.Membership) (tiers []tierServers, err error) {
	before, open := p.placement.Load(), p.replicas()
	for _, source := range []Source{Master, Backup} {
		t := tierServers{source: source}
		t.serving, err = p.openList(ctx, source, *ringIn(m, source), open)
		if open = append(open, t.serving.replicas...); err == nil && writesStandby(m.Phase) && movingIn(m) == source {
			t.standby, err = p.openList(ctx, source, m.Standby, open)
			open = append(open, t.standby.replicas...)
		}
		if err != nil {
			closeNodes(without(open, before.replicas()))
			return nil, fmt.Errorf("the pool's lists cannot be used: %w", err)
		}
		if source == Master || len(t.serving.replicas)+len(t.standby.replicas) > 0 {
			tiers = append(tiers, t)
		}
	}
	if p.redis != nil {
		tiers = append(tiers, before.tiers[len(before.tiers)-1])
	}
	return tiers, nil
}

// openList does not describe again a list that is in use, since a placement may have to look up every name.
func (p *pool) openList(ctx context.Context, source Source, r journal.Ring, open []*replica) (serverSet, error) {
	if len(r.Servers) == 0 {
		return serverSet{}, nil
	}
	for _, t := range p.placement.Load().tiers {
		for _, s := range []serverSet{t.serving, t.standby} {
			if t.source == source && s.list.equal(listOf(r)) && slices.Equal(s.ids, r.IDs) {
				return s, nil
			}
		}
	}
	cfg, err := p.cfg.Membership.Ring(ctx, source, listOf(r))
	if err != nil {
		return serverSet{}, err
	}
	cfg.IDs = r.IDs
	s := p.openRing(source, cfg, open)
	s.list, s.ids = listOf(r), r.IDs
	return s, nil
}

func closeNodes(nodes []*replica) {
	batch.Each(len(nodes), func(i int) {
		nodes[i].depart()
		nodes[i].Abandon()
		_ = nodes[i].close() // a node closes without error
	})
}

// layout describes the lists that this client reads from.
func (p *pool) layout() string {
	if m := p.placement.Load().membership; m != nil {
		return listsOf(m).String()
	}
	return p.cfg.Layout
}
