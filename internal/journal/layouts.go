package journal

import (
	"context"
	"time"

	"github.com/twinring/twinring/internal/redistier"
)

// layoutLife is how long a layout is listed after its last announcement.
const layoutLife = 2 * time.Minute

// Announce lists layout as in use, so that clients that disagree can be found.
func (j *Journal) Announce(ctx context.Context, layout string) error {
	if j.store == nil {
		return nil
	}
	key, now := j.prefix+"layouts", time.Now()
	return j.store.Do(ctx, key, len(layout),
		redistier.Command("zremrangebyscore", key, "-inf", now.Add(-layoutLife).Unix()),
		redistier.Command("zadd", key, now.Unix(), layout),
		redistier.Command("pexpire", key, layoutLife.Milliseconds()))
}

// Layouts returns those announced in the last two minutes.
func (j *Journal) Layouts(ctx context.Context) ([]string, error) {
	if j.store == nil {
		return nil, nil
	}
	cmd := redistier.Command("zrangebyscore", j.prefix+"layouts", time.Now().Add(-layoutLife).Unix(), "+inf")
	if err := j.store.Do(ctx, j.summaryKey, 0, cmd); err != nil {
		return nil, err
	}
	return cmd.StringSlice()
}
