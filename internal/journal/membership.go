package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// A Phase is one part of a move. failover/move.go says what each is for.
type Phase string

// The phases, in their order.
const (
	Stable Phase = "stable"
	Join   Phase = "join"
	Copy   Phase = "copy"
	Ready  Phase = "ready"
	Hold   Phase = "hold"
	Settle Phase = "settle"
	Switch Phase = "switch"
	Leave  Phase = "leave"
	Purge  Phase = "purge"
)

// Phases lists them.
func Phases() []Phase { return []Phase{Stable, Join, Copy, Ready, Hold, Settle, Switch, Leave, Purge} }

// A Ring is a list of nodes, and how keys are placed on them.
type Ring struct {
	Placement string `json:"placement,omitempty"`
	// Servers has an entry of a server list for each place, and IDs the permanent id of the node there.
	Servers []string `json:"servers,omitempty"`
	IDs     []int    `json:"ids,omitempty"`
	// NextID has never been used in this ring.
	NextID int `json:"next_id,omitempty"`
}

// A Membership is a pool's lists, and how far a change to them has come. It is replaced, never changed.
type Membership struct {
	// Born is when the lists were first stored, in Unix milliseconds by Redis's clock.
	Born int64 `json:"born"`
	// Step rises with every change of phase, and Acked is the last that every live client had acknowledged.
	Step  uint64 `json:"step"`
	Acked uint64 `json:"acked"`
	// Epoch counts the changes to the lists that are read.
	Epoch uint64 `json:"epoch"`
	Phase Phase  `json:"phase"`
	// Master and Backup are read.
	Master Ring `json:"master"`
	Backup Ring `json:"backup,omitzero"`
	// Moving names the ring that a move is changing. Standby is that ring's other list: the new one until the switch, and then the old.
	Moving  string `json:"moving,omitempty"`
	Standby Ring   `json:"standby,omitzero"`
	// Began is the move's first step.
	Began uint64 `json:"began,omitempty"`
}

func (m *Membership) encode() string {
	text, _ := json.Marshal(m) // it has only strings and numbers
	return string(text)
}

// mark stands for m in a script, and is empty for none.
func (m *Membership) mark() string {
	if m == nil {
		return ""
	}
	return fmt.Sprintf("%d %x", m.Step, xxhash.Sum64String(m.encode()))
}

func parseMembership(text string) (*Membership, error) {
	if text == "" {
		return nil, nil
	}
	m := new(Membership)
	if err := json.Unmarshal([]byte(text), m); err != nil {
		return nil, fmt.Errorf("the pool's lists in Redis cannot be read: %w", err)
	}
	moves := m.Moving == "master" && len(m.Standby.Servers) > 0 || m.Moving == "backup" && len(m.Backup.Servers)+len(m.Standby.Servers) > 0
	if !slices.Contains(Phases(), m.Phase) || len(m.Master.Servers) == 0 || moves == (m.Phase == Stable) {
		return nil, errors.New("the pool's lists in Redis have no master, an unknown phase, or a phase with no ring that moves")
	}
	for _, r := range []Ring{m.Master, m.Backup, m.Standby} {
		if len(r.IDs) != len(r.Servers) {
			return nil, fmt.Errorf("the pool's lists in Redis have %d ids for %d servers", len(r.IDs), len(r.Servers))
		}
	}
	return m, nil
}

// Supersedes reports whether Redis has lost m, if it holds other. That is nil if it holds none.
func (m *Membership) Supersedes(other *Membership) bool {
	return m != nil && (other == nil || m.Step > other.Step || m.Step == other.Step && m.Born < other.Born)
}
