package sim

import (
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/twinring/twinring/integration/internal/history"
)

// keys move on as time passes. Each is fought over for a while and then mostly
// read, so that what a race left behind is seen before a write hides it.
type keys struct {
	now func() history.Moment
	// busyFor is how long a group of keys is written.
	busyFor time.Duration
	group   int
}

// name has a fixed width, so that no key is part of another in a trace.
func name(prefix string, n int) string {
	digits := strconv.Itoa(n)
	return prefix + "000"[min(len(digits), 3):] + digits
}

func (k keys) groups(by history.Moment) int { return int(min(by, trafficFor)/k.busyFor) + 1 }

func (k keys) pick(r *rand.Rand, current bool) int {
	groups := k.groups(k.now())
	if current {
		return (groups-1)*k.group + r.IntN(k.group)
	}
	return r.IntN(groups * k.group)
}

func (k keys) Value(r *rand.Rand, writing bool) string {
	if writing {
		return name("value:", k.pick(r, r.IntN(8) > 0))
	}
	return name("value:", k.pick(r, r.IntN(3) == 0))
}

func (k keys) Row(r *rand.Rand) string { return name("row:", k.pick(r, r.IntN(4) > 0)/k.group) }

func (k keys) Lock(r *rand.Rand) string {
	return name(history.LockPrefix, k.pick(r, r.IntN(2) == 0)/k.group)
}

func (k keys) Counter(client, serial int) string { return name(name("counter:", client)+":", serial) }

// shortLived keys are set once, with a TTL, and read until well after it.
func shortLived(seat int) string { return name("short:", seat) }

// all lists the keys of values, rows and locks that the run can use.
func (k keys) all() (all []string) {
	for i := range k.groups(trafficFor) {
		all = append(all, name("row:", i), name(history.LockPrefix, i))
		for j := range k.group {
			all = append(all, name("value:", i*k.group+j))
		}
	}
	return all
}
