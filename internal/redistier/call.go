package redistier

import (
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/tier"
)

// commandWeight stands for a command's reply, whose size is not known. It also caps a batch's count.
const commandWeight = 1 << 10

// A call is one caller's commands, sent in order.
type call struct {
	commands []*redis.Cmd
	size     int // of the values that it sends
	weight   int
	patience tier.Patience
	store    *Store // set if the call joins a queue
	answered bool   // each command has its reply
	err      error
	done     chan struct{} // gets one signal, and is not closed, so that a call can be used again

	// questions are for the server that holds key, and may be refused. Such a call travels alone.
	questions []redis.Cmder
	key       string

	// asksRun has the batch in which the call travels find out which run of Redis answered. It needs key.
	asksRun bool
	run     uint64
}

func newCall(size int, cover *tier.Cover, commands ...*redis.Cmd) *call {
	return &call{commands: commands, size: size, weight: size + len(commands)*commandWeight, patience: tier.Patience{Cover: cover}, done: make(chan struct{}, 1)}
}

// Weight is roughly how many bytes the call moves.
func (c *call) Weight() int { return c.weight }

// Sent is how many of those are known.
func (c *call) Sent() int { return c.size }

// GivesUp is for the queue in which the call waits.
func (c *call) GivesUp(stretch time.Duration) bool {
	givesUp := c.patience.RunsOut(stretch, c.store.cfg.Timeout)
	if givesUp {
		c.store.skipped.Add(1)
		c.finish(tier.Unavailable(fmt.Errorf("redis: %w", batch.ErrBacklog)))
	}
	return givesUp
}

func (c *call) finish(err error) {
	if c.err = err; err == nil {
		c.patience.Cover.GiveByRedis()
	}
	c.done <- struct{}{}
}

// await is for a call that several goroutines wait for. Each passes the signal on to the next.
func (c *call) await() { c.done <- <-c.done }

// sentOnce keeps a Cluster client, or one that the user configured, from sending a
// command again after a broken connection. That would hide that its first copy can
// still land, after a later write.
type sentOnce struct{ *redis.Cmd }

func (sentOnce) NoRetry() bool { return true }
