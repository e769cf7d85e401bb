package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twinring/twinring/stock"
)

const retryDrawAfter = 200 * time.Millisecond

type result struct{ candidates, buyers []string }

// drawWhenDue runs on every server, so that the sale depends on none of them.
// They all get the same draw, and each grant runs once.
func (s *shop) drawWhenDue(ctx context.Context) {
	for wait := time.Until(s.drawAt); ; wait = retryDrawAfter {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		result, err := s.draw(ctx)
		if err == nil {
			s.result.Store(result)
			s.log.Info("drawn", "candidates", len(result.candidates), "sold", len(result.buyers))
			return
		}
		if !errors.Is(err, stock.ErrPending) { // the other server is mid-grant
			s.log.Warn("the draw will be tried again", "error", err)
		}
	}
}

func (s *shop) draw(ctx context.Context) (*result, error) {
	winners, runnersUp, err := s.store.Draw(ctx, s.item)
	if err != nil {
		return nil, err
	}
	r := &result{candidates: slices.Concat(winners, runnersUp)}
	for place, id := range r.candidates {
		err := s.store.Sell(ctx, s.item, id, 1, func(context.Context) error {
			s.log.Info("granted", "place", place+1) // a real shop commits the order here
			return nil
		})
		if errors.Is(err, stock.ErrSoldOut) {
			break
		}
		if err != nil {
			return nil, err
		}
		r.buyers = append(r.buyers, id)
	}
	return r, nil
}
