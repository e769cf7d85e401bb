package soak

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/twinring/twinring/integration/internal/history"
)

const (
	valueKeys = 300
	rowKeys   = 12
	// lockEvery is how often a new lock comes up for grabs.
	lockEvery = 100 * time.Millisecond
	// locksTried is how many of the newest locks are fought over.
	locksTried = 30
)

// A key is its family, its epoch and a name, as in "value:3:17".
type family string

const (
	values   family = "value:"
	rows     family = "row:"
	locks    family = history.LockPrefix
	counters family = "counter:"
)

func (f family) key(epoch int, name string) string { return fmt.Sprintf("%s%d:%s", f, epoch, name) }

// epochKeys are those of one epoch's traffic.
type epochKeys struct {
	epoch int
	began history.Moment
	clock clock
}

// Value is skewed: hot keys have races, and cold ones stay wrong for long enough to be seen.
func (k epochKeys) Value(r *rand.Rand, _ bool) string {
	u := r.Float64()
	return values.key(k.epoch, strconv.Itoa(int(u*u*valueKeys)))
}

func (k epochKeys) Row(r *rand.Rand) string { return rows.key(k.epoch, strconv.Itoa(r.IntN(rowKeys))) }

func (k epochKeys) Lock(r *rand.Rand) string {
	newest := int((k.clock.now() - k.began) / lockEvery)
	return locks.key(k.epoch, strconv.Itoa(max(newest-r.IntN(locksTried), 0)))
}

// Counter goes by the time, since a worker's serial starts again when its traffic does.
func (k epochKeys) Counter(client, _ int) string {
	return counters.key(k.epoch, fmt.Sprintf("%d.%d", client, k.clock.now()))
}
