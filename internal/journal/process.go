package journal

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twinring/twinring/internal/redistier"
)

const processField = "proc1:"

// A Process is the pool's record of which processes it believes to be one server.
type Process struct {
	// Address is a hash of the address that the record is for, since a changed list can give a name to another server.
	Address uint64
	// Heard is when the believed process was known to be running, by Redis's clock.
	Heard time.Time
	// Believed has one incarnation for a node, and for Redis a run for each shard. Former are those that it has replaced.
	Believed, Former []uint64

	text string // as Redis has it; empty if there is no record
}

// Exists reports whether Redis has the record.
func (p Process) Exists() bool { return p.text != "" }

// Same reports whether two readings found the same record.
func (p Process) Same(other Process) bool { return p.text == other.text }

func (p Process) encode() string {
	return fmt.Sprintf("%x %d %s %s", p.Address, max(p.Heard.UnixMilli(), 0), joinHex(p.Believed), joinHex(p.Former))
}

func parseProcess(text string) Process {
	p, words := Process{text: text}, append(strings.Split(text, " "), "", "", "")
	p.Address, _ = strconv.ParseUint(words[0], 16, 64)
	p.Heard, p.Believed, p.Former = parseMillis(words[1]), splitHex(words[2]), splitHex(words[3])
	return p
}

func parseMillis(text string) time.Time {
	millis, _ := strconv.ParseInt(text, 10, 64)
	return time.UnixMilli(millis)
}

func joinHex(numbers []uint64) string {
	words := make([]string, len(numbers))
	for i, n := range numbers {
		words[i] = strconv.FormatUint(n, 16)
	}
	return strings.Join(words, ",")
}

func splitHex(text string) (numbers []uint64) {
	for word := range strings.SplitSeq(text, ",") {
		if n, err := strconv.ParseUint(word, 16, 64); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// Process returns the record of l's server, as of the last survey.
func (l *List) Process() Process {
	return parseProcess(l.journal.summary.Load().seen.values[processField+l.name])
}

// AskProcess reads that record now. Its Heard allows for what clients have announced since it was made.
func (l *List) AskProcess(ctx context.Context) (Process, error) {
	j := l.journal
	record, heard := redistier.Command("hget", j.summaryKey, processField+l.name), redistier.Command("hget", j.healingKey, heardField+l.name)
	if _, err := j.store.DoNow(ctx, j.summaryKey, nil, record, heard); err != nil {
		return Process{}, err
	}
	text, _ := record.Text()
	p := parseProcess(text)
	if text, _ = heard.Text(); parseMillis(text).After(p.Heard) {
		p.Heard = parseMillis(text)
	}
	return p, nil
}

// A Succession replaces the record of a list's server, provided that it is still Old.
type Succession struct {
	List     *List
	Old, New Process
}

// Succeed makes the changes that it can, and reports whether it made them all.
func (j *Journal) Succeed(ctx context.Context, changes ...Succession) bool {
	if len(changes) == 0 {
		return true
	}
	args := []any{"eval", seenScript, 1, j.summaryKey, j.store.Now().UnixMicro()}
	for _, c := range changes {
		args = append(args, processField+c.List.name, c.Old.text, c.New.encode())
	}
	cmd := redistier.Command(args...)
	if _, err := j.store.DoNow(ctx, j.summaryKey, nil, cmd); err != nil {
		return false
	}
	made, _ := cmd.Int64Slice()
	return !slices.Contains(made, 0)
}

// ClockLead is how far Redis's clock is ahead of this machine's.
func (j *Journal) ClockLead() time.Duration {
	if j.store == nil {
		return 0
	}
	return time.Duration(j.store.Now().UnixNano() - time.Now().UnixNano())
}
