package journal

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twinring/twinring/internal/redistier"
)

// compareEvery, in timeouts, is how often the whole summary is compared. Clients of the first
// release do not raise rev when they clear an entry or note an incarnation.
const compareEvery = 25

// A summary is this process's copy of the pool-wide state. It is replaced, never changed.
type summary struct {
	mark        string // see summaryScript
	sizes, seen fields
	compared    time.Time
	empty       bool // no list has an entry
}

// fields are a part of the summary.
type fields struct {
	fingerprint string
	values      map[string]string
}

func parseFields(text string) fields {
	sum := sha1.Sum([]byte(text))
	f := fields{hex.EncodeToString(sum[:6]), make(map[string]string)}
	for line := range strings.SplitSeq(text, "\n") {
		name, value, _ := strings.Cut(line, " ")
		f.values[name] = value
	}
	return f
}

func (s *summary) sizeOf(l *List) int64 {
	size, _ := strconv.ParseInt(s.sizes.values["count:"+l.name], 10, 64)
	return size
}

// poll brings the summary up to date. While nothing changes, that is one short exchange.
func (j *Journal) poll(ctx context.Context) (*summary, error) {
	next := *j.summary.Load()
	if status := j.status(); time.Since(next.compared) > compareEvery*j.store.Timeout() || status.Since.After(next.compared) {
		next.mark, next.compared = "", time.Now()
	}
	cmd := redistier.Command("eval", summaryScript, 1, j.summaryKey, next.mark, next.sizes.fingerprint, next.seen.fingerprint)
	if _, err := j.read(ctx, nil, cmd); err != nil {
		return nil, err
	}
	if reply, _ := cmd.Slice(); len(reply) == 3 {
		next.mark, _ = reply[0].(string)
		for i, part := range []*fields{&next.sizes, &next.seen} {
			if text, changed := reply[i+1].(string); changed {
				*part = parseFields(text)
			}
		}
		next.empty = !slices.ContainsFunc(slices.Collect(maps.Keys(next.sizes.values)), func(name string) bool { return strings.HasPrefix(name, "count:") })
	}
	j.summary.Store(&next)
	return &next, nil
}

// Seen returns the incarnation that the pool knew l's server by at the last survey, or zero.
func (l *List) Seen() uint64 {
	incarnation, _ := strconv.ParseUint(l.journal.summary.Load().seen.values["seen:"+l.name], 16, 64)
	return incarnation
}

// SetSeen tells the pool the servers' incarnations. If it fails, the next survey shows that.
func (j *Journal) SetSeen(ctx context.Context, incarnations map[*List]uint64) {
	if j.store == nil || len(incarnations) == 0 {
		return
	}
	args := []any{"eval", seenScript, 1, j.summaryKey, j.store.Now().UnixMicro()}
	for l, incarnation := range incarnations {
		args = append(args, "seen:"+l.name, "*", strconv.FormatUint(incarnation, 16))
	}
	_, _ = j.store.DoNow(ctx, j.summaryKey, nil, redistier.Command(args...))
}
