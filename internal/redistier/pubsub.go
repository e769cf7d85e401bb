package redistier

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/redisinfo"
	"github.com/twinring/twinring/internal/tier"
)

// Nothing rests on a message, so these calls go past the queues, and their failures never count against Redis.

// pingAfter, in timeouts, is how long a subscription may be silent before Redis has to show that it is still there.
const pingAfter = 25

var errNoPong = errors.New("redis has not answered a ping")

// Channel is where the clients of a namespace tell each other's local tiers of their writes.
func Channel(namespace string) string { return namespace + ":local1" }

// Publish sends a message to the namespace's listeners. An error that matches [ErrRefused] is Redis's own reply.
func (s *Store) Publish(message string) error {
	if err := s.Status().Err; err != nil {
		return err
	}
	return refusalOf(s.first.within(context.Background(), len(message), func(ctx context.Context) error {
		return s.cfg.Client.Publish(ctx, Channel(s.cfg.Namespace), message).Err()
	}))
}

// Listen calls subscribed, and then hear with each message, until ctx or the connection ends. Its errors are as those of Publish.
func (s *Store) Listen(ctx context.Context, subscribed func(), hear func(message string)) error {
	if err := s.Status().Err; err != nil {
		return err
	}
	if !s.cfg.Borrowed {
		return refusalOf(s.listen(ctx, subscribed, hear))
	}
	// A borrowed client's dial may ignore our deadline, and is then left to finish by itself.
	ended := make(chan error, 1)
	go func() { ended <- s.listen(ctx, subscribed, hear) }()
	select {
	case err := <-ended:
		return refusalOf(err)
	case <-ctx.Done():
	}
	select {
	case err := <-ended:
		return refusalOf(err)
	case <-time.After(2 * s.cfg.Timeout):
		return ctx.Err()
	}
}

// listen looks at ctx between short waits. Closing the subscription from another goroutine would have to wait for
// a lock that go-redis holds while it dials. It waits for pongs itself, since go-redis sends pings and ignores the answers.
func (s *Store) listen(ctx context.Context, subscribed func(), hear func(message string)) error {
	bounded, cancel := redisinfo.PerRoundTrip(ctx, s.cfg.Timeout)
	subscription := s.cfg.Client.Subscribe(bounded, Channel(s.cfg.Namespace))
	cancel()
	defer subscription.Close()
	for silent := pingAfter; ctx.Err() == nil; silent++ { // the confirmation is due as soon as a pong would be
		bounded, cancel := redisinfo.PerRoundTrip(ctx, s.cfg.Timeout)
		reply, err := subscription.ReceiveTimeout(bounded, s.cfg.Timeout)
		if tier.IsTimeout(err) {
			if err = nil; silent == pingAfter-1 {
				err = subscription.Ping(bounded)
			} else if silent > pingAfter {
				err = errNoPong
			}
		}
		if cancel(); err != nil {
			return err
		}
		switch reply := reply.(type) {
		case nil:
			continue
		case *redis.Subscription:
			subscribed()
		case *redis.Message:
			hear(reply.Payload)
		}
		silent = 0
	}
	return ctx.Err()
}

// refusalOf leaves out the replies of a server that is only starting or failing over.
func refusalOf(err error) error {
	if redisinfo.IsReply(err) && !redis.IsLoadingError(err) && !redis.IsClusterDownError(err) && !redis.HasErrorPrefix(err, "BUSY") {
		return fmt.Errorf("%w: %w", ErrRefused, redisinfo.Redact(err))
	}
	return err
}
