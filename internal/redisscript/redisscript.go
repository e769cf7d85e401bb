// Package redisscript sends Lua scripts to Redis by their hashes. go-redis's own Script
// cannot do that in a pipeline, nor for a user who may only run EVAL.
package redisscript

import (
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/redisinfo"
	"github.com/twinring/twinring/internal/tier"
)

// A Sender is for one Redis. The zero value is ready, and it is safe for concurrent use.
type Sender struct {
	hashes  sync.Map      // by the script's text
	refused tier.LastTime // when EVALSHA last was
	unknown atomic.Bool
}

// FoundUnknown reports whether Redis has not known some script since the last call. A restart or a failover makes it forget them all.
func (s *Sender) FoundUnknown() bool { return s.unknown.Swap(false) }

// retryAfter is how long scripts go as text after a refusal, which may have been a busy or loading server's.
const retryAfter = time.Minute

// Send passes commands to send, with each EVAL made an EVALSHA. Those that Redis turns down,
// in any words, are passed once more with their text. So every script must be safe to repeat.
func (s *Sender) Send(commands []redis.Cmder, send func([]redis.Cmder) error) error {
	type hashed struct {
		cmd  redis.Cmder
		text string
	}
	var scripts []hashed
	for _, cmd := range commands {
		if args := cmd.Args(); args[0] == "eval" && !s.refused.Within(retryAfter) {
			text, _ := args[1].(string)
			scripts = append(scripts, hashed{cmd, text})
			args[0], args[1] = "evalsha", s.hashOf(text)
		}
	}
	lost := send(commands)

	var again []redis.Cmder
	unknown := false
	for _, script := range scripts {
		args, err := script.cmd.Args(), script.cmd.Err()
		if args[0], args[1] = "eval", script.text; isRefusal(err) {
			again, unknown = append(again, script.cmd), unknown || redis.HasErrorPrefix(err, "NOSCRIPT")
		}
	}
	if unknown {
		s.unknown.Store(true)
	}
	if lost != nil || len(again) == 0 {
		return lost
	}
	if lost = send(again); lost == nil && !unknown && !isRefusal(again[0].Err()) {
		s.refused.Note()
	}
	return lost
}

func isRefusal(err error) bool {
	return err != nil && redisinfo.IsReply(err) && !errors.Is(err, redis.Nil) && !redisinfo.IsFull(err) && !redisinfo.IsMoving(err)
}

func (s *Sender) hashOf(text string) string {
	stored, known := s.hashes.Load(text)
	if !known {
		sum := sha1.Sum([]byte(text))
		stored, _ = s.hashes.LoadOrStore(text, hex.EncodeToString(sum[:]))
	}
	hash, _ := stored.(string)
	return hash
}
