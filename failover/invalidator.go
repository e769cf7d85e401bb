package failover

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twinring/twinring/internal/redistier"
	"github.com/twinring/twinring/internal/tier"
)

const (
	// maxUnpublished is how many keys may wait for a message. More are published as "all".
	maxUnpublished = 1 << 16
	keysPerMessage = 512
	// retryRefusedAfter, in timeouts, spaces out the attempts where Redis does not allow messages.
	retryRefusedAfter = 150
)

// An invalidator tells other processes' local tiers of this one's writes, and hears of theirs. A message
// is "SENDER keys KEY..." or "SENDER all". None is repeated: a copy that misses one lasts for its TTL.
type invalidator struct {
	*pool
	local  *local
	sender string
	wake   chan struct{}
	warn   sync.Once

	mu   sync.Mutex
	keys map[string]struct{}
	all  bool
}

func newInvalidator(p *pool, l *local) *invalidator {
	return &invalidator{pool: p, local: l, sender: rand.Text(), wake: make(chan struct{}, 1)}
}

// noteWrite comes after the write has reached the tiers. Any earlier, a listener could drop its copy and read the old value again.
func (v *invalidator) noteWrite(rt *route) {
	if v.redis == nil || rt.rule.LocalTTL == 0 && !v.fleet.Load().keepsLocally(rt.key) {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.keys == nil {
		v.keys = make(map[string]struct{})
	}
	if v.all = v.all || len(v.keys) == maxUnpublished; !v.all {
		v.keys[strings.Clone(rt.key)] = struct{}{} // it may be a slice of something much larger
	}
	tier.Signal(v.wake)
}

func (v *invalidator) noteFlush() {
	if v.redis != nil && (v.local.cache != nil || len(v.fleet.Load().localPrefixes) > 0) {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.all = true
		tier.Signal(v.wake)
	}
}

// publishAsNeeded sends a lone write's key at once. Later ones share a message, since Redis copies each to every listener.
func (v *invalidator) publishAsNeeded(ctx context.Context) {
	for tier.Await(ctx, v.wake) == nil {
		if !tier.Sleep(ctx, v.pauseAfter(v.publish(), v.cfg.Timeout/2)) {
			return
		}
	}
}

func (v *invalidator) publish() error {
	v.mu.Lock()
	keys, all := v.keys, v.all
	v.keys, v.all = nil, false
	v.mu.Unlock()
	if all {
		return v.redis.Publish(v.sender + " all")
	}
	for some := range slices.Chunk(slices.Collect(maps.Keys(keys)), keysPerMessage) {
		if err := v.redis.Publish(v.sender + " keys " + strings.Join(some, " ")); err != nil {
			return err
		}
	}
	return nil
}

// listen calls tried whenever it has subscribed, or has failed to.
func (v *invalidator) listen(ctx context.Context, tried func()) {
	for pause := time.Duration(0); tier.Sleep(ctx, pause); tried() {
		pause = v.pauseAfter(v.redis.Listen(ctx, tried, v.hear), v.cfg.Timeout)
	}
}

func (v *invalidator) hear(message string) {
	sender, rest, _ := strings.Cut(message, " ")
	switch verb, keys, _ := strings.Cut(rest, " "); {
	case sender == v.sender:
	case verb == "all":
		v.local.clear()
	case verb == "keys":
		for key := range strings.SplitSeq(keys, " ") {
			v.local.forget(&route{key: key, rule: v.cfg.Rule(key)})
		}
	}
}

func (v *invalidator) pauseAfter(err error, usual time.Duration) time.Duration {
	if !errors.Is(err, redistier.ErrRefused) {
		return usual
	}
	v.warn.Do(func() {
		v.cfg.Logger.Warn("twinring: Redis does not allow messages, so local copies see other clients' writes only after local_ttl", "cause", err)
	})
	return retryRefusedAfter * v.cfg.Timeout
}
