package client

import (
	"cmp"
	"context"
	"errors"

	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/internal/protocol"
	"github.com/twinring/twinring/internal/tier"
	"github.com/twinring/twinring/ring"
)

// backend presents a Client to the drop-in and the sidecar. Their protocols cannot
// cancel a call, and calls that cannot be cancelled are the cheapest.
type backend struct{ *Client }

func (b backend) Do(call *protocol.Call, room tier.Room) {
	ctx := context.Background()
	switch call.Verb {
	case protocol.Get:
		_, s := b.begin(ctx, opGet, call.Key, 1)
		found, err := b.chain.FindWith(ctx, call.Key, failover.ReadOptions{Room: room, Expiry: call.Expiry, NoBump: call.NoBump})
		answerRead(call, &found, err)
		b.countRead(&s, call, &found)
		call.Err = b.end(&s, call.Err)
	case protocol.Inspect:
		found, err := b.chain.FindWith(ctx, call.Key, failover.ReadOptions{Room: room, Expiry: true, NoBump: true})
		answerRead(call, &found, err)
	case protocol.GetAndTouch:
		var result Result
		result, call.Err = b.GetAndTouch(ctx, call.Key, call.Expiration)
		call.Value, call.Flags = result.Value, result.Flags
	case protocol.Set:
		reply := b.write(ctx, b.storeCommand(ring.Set, &call.Item))
		call.CasID, call.Err = reply.CasID, reply.Err
	case protocol.Add:
		call.Err = b.Add(ctx, &call.Item)
	case protocol.Replace:
		call.Err = b.Replace(ctx, &call.Item)
	case protocol.Append:
		call.Err = b.Append(ctx, &call.Item)
	case protocol.Prepend:
		call.Err = b.Prepend(ctx, &call.Item)
	case protocol.CompareAndSwap:
		call.Err = b.CompareAndSwap(ctx, &call.Item)
	case protocol.Delete:
		call.Err = b.Delete(ctx, call.Key)
	case protocol.Touch:
		call.Err = b.Touch(ctx, call.Key, call.Expiration)
	case protocol.Increment:
		call.Number, call.Err = b.Increment(ctx, call.Key, call.Number)
	case protocol.Decrement:
		call.Number, call.Err = b.Decrement(ctx, call.Key, call.Number)
	case protocol.FlushAll:
		call.Err = b.FlushAll(ctx)
	case protocol.Ping:
		call.Err = b.Ping(ctx)
	}
	call.Err = asReply(call.Err)
}

func (b backend) GetAll(calls []*protocol.Call, room tier.Room) {
	keys := make([]string, len(calls))
	for i, call := range calls {
		keys[i] = call.Key
	}
	_, s := b.begin(context.Background(), opGetMulti, firstOf(keys), len(keys))
	var keyErr error
	err := b.chain.FindEach(context.Background(), keys, room, func(i int, found *failover.Finding) {
		answerRead(calls[i], found, nil)
		if b.countRead(&s, calls[i], found); calls[i].Err != nil && tier.Failed(calls[i].Err) {
			keyErr = calls[i].Err
		}
	})
	_ = b.end(&s, cmp.Or(err, keyErr))
	for i := 0; err != nil && i < len(calls); i++ {
		calls[i].Err = err
	}
}

func (b backend) SetAll(calls []*protocol.Call) {
	_, s := b.begin(context.Background(), opSetMulti, calls[0].Key, len(calls))
	errs := b.chain.WriteAll(context.Background(), len(calls), func(i int) ring.Command { return b.storeCommand(ring.Set, &calls[i].Item) })
	for i, err := range errs {
		b.policies.of(calls[i].Key).countWrite(err)
		calls[i].Err = asReply(err)
	}
	_ = b.end(&s, cmp.Or(errs...))
}

func answerRead(call *protocol.Call, found *failover.Finding, err error) {
	if call.Err = err; err == nil {
		call.Err = found.Err()
	}
	call.Value, call.Flags, call.CasID, call.Expiration, call.Withheld = found.Value, found.Flags, found.CasID, found.Expiration, found.Withheld
}

// countRead leaves a value that was withheld to be counted when it is read again.
func (b backend) countRead(s *span, call *protocol.Call, found *failover.Finding) {
	if s.addRead(&found.Result); found.Withheld == 0 {
		b.policies.of(call.Key).countRead(&found.Result, call.Err)
	}
}

func asReply(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrTooLarge):
		return protocol.ErrTooLarge
	case errors.Is(err, tier.ErrNoRoom):
		return protocol.ErrNoRoom
	case errors.Is(err, ErrNotNumeric):
		return protocol.ErrNotNumeric
	}
	return err
}
