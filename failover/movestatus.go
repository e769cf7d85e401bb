package failover

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twinring/twinring/internal/journal"
)

// namesShown is how many clients one sentence names.
const namesShown = 3

// A Move is how far a change to the pool's lists has come.
type Move struct {
	// Phase is "stable" while there is none, and then join, copy, ready, hold, settle, switch, leave and purge.
	Phase string `json:"phase"`
	// Ring is the one that is moving, or zero.
	Ring Source `json:"ring,omitempty"`
	// Epoch counts the lists that the pool has read from. It is zero while they are fixed, or not known.
	Epoch uint64 `json:"epoch"`
}

// Phases lists the values of [Move.Phase].
func Phases() (names []string) {
	for _, phase := range journal.Phases() {
		names = append(names, string(phase))
	}
	return names
}

func moveOf(m *journal.Membership) Move {
	switch {
	case m == nil:
		return Move{Phase: string(journal.Stable)}
	case m.Phase == journal.Stable:
		return Move{Phase: string(m.Phase), Epoch: m.Epoch}
	}
	return Move{Phase: string(m.Phase), Ring: movingIn(m), Epoch: m.Epoch}
}

// Move returns what this client last learnt.
func (c *Chain) Move() Move { return moveOf(c.pool.placement.Load().membership) }

// SharedLists are a pool's lists as Redis holds them, with what its live clients say.
type SharedLists struct {
	Move
	// Lists are read from, and Standby is the moving ring's other list: the new one until the switch, and then the old.
	Lists   Lists `json:"lists"`
	Standby List  `json:"standby,omitzero"`
	// Clients counts the live ones that follow moves, and Wanting those of them that want other lists.
	Clients int `json:"clients"`
	Wanting int `json:"wanting"`
	// Fixed has the layouts of the live clients that cannot follow.
	Fixed []string `json:"fixed,omitempty"`
	// WaitingFor has a sentence for each reason why a move that is wanted or under way does not take its next step.
	WaitingFor []string `json:"waiting_for,omitempty"`
}

// Unsettled reports whether a move is under way or wanted.
func (s *SharedLists) Unsettled() bool { return s.Ring != 0 || s.Wanting > 0 }

// SharedLists returns nil if Redis holds none. It also answers a client whose own lists are fixed.
func (c *Chain) SharedLists(ctx context.Context) (*SharedLists, error) {
	j := c.pool.journal
	if !j.Shared() {
		return nil, nil
	}
	m, members, err := j.Members(ctx)
	if m == nil || err != nil {
		return nil, err
	}
	news, err := j.Announce(ctx, journal.Announcement{Silent: true})
	if err != nil {
		return nil, err
	}
	s := &SharedLists{Move: moveOf(m), Lists: listsOf(m), Standby: listOf(m.Standby), Fixed: new(fleet).next(news, "", true).fixed}
	byWant := make(map[string][]string)
	for _, member := range members {
		if member.Wants != "" {
			s.Clients, byWant[member.Wants] = s.Clients+1, append(byWant[member.Wants], member.Name)
		}
	}
	if s.Wanting = s.Clients - len(byWant[s.Lists.hash()]); !s.Unsettled() {
		return s, nil
	}
	for _, layout := range s.Fixed {
		s.WaitingFor = append(s.WaitingFor, fmt.Sprintf("a client that is `fixed` or of the first release has used [%s] in the last two minutes, and cannot follow a move", layout))
	}
	if m.Phase == journal.Stable && len(byWant) > 1 {
		s.WaitingFor = append(s.WaitingFor, describeWants(byWant, s.Lists.hash()))
	}
	s.WaitingFor = append(s.WaitingFor, describeNotes(m, members, (memberLife-foundAfter)*c.pool.cfg.Timeout)...)
	return s, nil
}

func describeWants(byWant map[string][]string, present string) string {
	var groups []string
	for _, want := range slices.Sorted(maps.Keys(byWant)) {
		what := map[string]string{present: "the present lists", wantsUnknown: "no lists yet"}[want]
		if what == "" {
			what = "lists " + want[:min(len(want), 4)]
		}
		groups = append(groups, what+" for "+someOf(byWant[want]))
	}
	return "clients want different lists: " + strings.Join(groups, "; ")
}

// describeNotes takes a member for silent if it has less than that of its life left.
func describeNotes(m *journal.Membership, members []journal.Member, silentBelow time.Duration) (sentences []string) {
	byNote := make(map[string][]string)
	for _, member := range members {
		note := member.Note
		if member.Left < silentBelow {
			note = "has gone silent, without closing"
		} else if member.Acked < m.Step {
			note = strings.TrimSuffix("has not acknowledged this phase: "+note, ": ")
		}
		if note != "" {
			byNote[note] = append(byNote[note], member.Name)
		}
	}
	for _, note := range slices.Sorted(maps.Keys(byNote)) {
		sentences = append(sentences, someOf(byNote[note])+": "+note)
	}
	return sentences
}

func someOf(names []string) string {
	if len(names) > namesShown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:namesShown], ", "), len(names)-namesShown)
	}
	return strings.Join(names, ", ")
}

// whyMoving is for [Chain.AwaitWhole], and is empty unless a move is wanted or under way.
func (c *Chain) whyMoving(ctx context.Context) []string {
	if c.pool.registration == nil {
		return nil
	}
	switch s, err := c.SharedLists(ctx); {
	case err != nil:
		return []string{"the pool's lists cannot be read: " + causeOf(err)}
	case s == nil || !s.Unsettled() && c.Move() == s.Move:
		return nil
	case !s.Unsettled():
		return []string{"the move has ended, which this client has yet to learn"}
	case s.Ring == 0:
		return append([]string{"clients want other lists, and the move has yet to start"}, s.WaitingFor...)
	default:
		return append([]string{fmt.Sprintf("the %s ring is moving, in the phase %s", s.Ring, s.Phase)}, s.WaitingFor...)
	}
}

// roleOf is "joining" or "leaving" for a node that is in only one list of a move.
func (pl *placement) roleOf(m *replica) string {
	t := pl.moving()
	if t == nil || t.source != m.tier || !writesStandby(pl.phase()) {
		return ""
	}
	old, next := t.serving.replicas, t.standby.replicas
	if pl.phase() == journal.Switch {
		old, next = next, old
	}
	switch {
	case !slices.Contains(old, m):
		return "joining"
	case !slices.Contains(next, m):
		return "leaving"
	}
	return ""
}
