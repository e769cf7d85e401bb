package failover

import (
	"context"
	"time"

	"github.com/twinring/twinring/internal/tier"
)

// A surveyMark says when the latest survey began, and so how old this process's
// knowledge of the journal is.
type surveyMark struct {
	began      time.Time
	superseded chan struct{}
}

// markSurvey never moves the mark back.
func (c *Chain) markSurvey(began time.Time) {
	next := &surveyMark{began, make(chan struct{})}
	for last := c.lastSurvey.Load(); !began.Before(last.began); last = c.lastSurvey.Load() {
		if c.lastSurvey.CompareAndSwap(last, next) {
			close(last.superseded)
			return
		}
	}
}

// overdue reports whether writes that others were promised a second ago may be unknown here.
func (c *Chain) overdue(last *surveyMark) bool {
	return c.store != nil && tier.Since(last.began) > c.lateLanding
}

// catchUp comes before every answer. A process that was stopped must not go by what
// it knew before:
//
//  1. We are paused, as a serverless platform does between requests.
//  2. Z deletes the key, and journals that the master missed that.
//  3. We resume, and read the master before our next survey.
//
// It waits for one survey, and for no longer than a timeout.
func (c *Chain) catchUp(ctx context.Context) {
	last := c.lastSurvey.Load()
	if !c.overdue(last) {
		return
	}
	deadline := time.Now().Add(c.cfg.Timeout)
	timer := time.NewTimer(c.cfg.Timeout)
	defer timer.Stop()
	for ; c.overdue(last); last = c.lastSurvey.Load() {
		tier.Signal(c.surveyNow)
		select {
		case <-last.superseded:
		case <-ctx.Done():
			return
		case <-c.stopped:
			return
		case <-timer.C:
			// Later callers need not wait as well. If we were paused again, they must.
			c.markSurvey(deadline.Add(-c.cfg.Timeout))
			return
		}
	}
}
