package textserver

import (
	"cmp"
	"errors"
	"strings"

	"github.com/bradfitz/gomemcache/memcache"
)

func (s *session) get(keys []byte, withCAS bool) {
	switch n := s.countKeys(keys); n {
	case 0:
	case 1:
		word, _ := cutWord(keys)
		key := string(word)
		item, err := s.backend.Get(key)
		s.endGet(s.answer(key, &item, err, withCAS))
	default:
		var firstErr error
		for rest := string(keys); n > 0 && !s.ended; n -= s.limits.keysPerBatch { // one allocation for all the keys
			batch := make([]string, min(n, s.limits.keysPerBatch))
			for i := range batch {
				batch[i], rest, _ = strings.Cut(strings.TrimLeft(rest, " "), " ")
			}
			firstErr = cmp.Or(firstErr, s.getBatch(batch, withCAS))
		}
		s.endGet(firstErr)
	}
}

func (s *session) getBatch(keys []string, withCAS bool) error {
	misses := len(keys)
	err := s.backend.GetMulti(keys, func(item memcache.Item) {
		misses--
		s.hit(item.Key, &item, withCAS)
	})
	if err == nil {
		s.misses += int64(misses)
	}
	return err
}

func (s *session) getAndTouch(args []byte, withCAS bool) {
	word, keys := cutWord(args)
	seconds, ok := parseExpiry(word)
	if !ok && len(word) > 0 {
		s.reply(badExpiry)
		return
	}
	if s.countKeys(keys) == 0 {
		return
	}
	var firstErr error
	for word, keys = cutWord(keys); len(word) > 0 && !s.ended; word, keys = cutWord(keys) {
		key := string(word)
		item, err := s.backend.GetAndTouch(key, seconds)
		firstErr = cmp.Or(firstErr, s.answer(key, &item, err, withCAS))
	}
	s.endGet(firstErr)
}

// countKeys replies with an error and returns 0 if there are no keys or one is too long.
func (s *session) countKeys(keys []byte) (n int) {
	for key, rest := cutWord(keys); len(key) > 0; key, rest = cutWord(rest) {
		if n++; len(key) > maxKeyLen {
			s.reply(badFormat)
			return 0
		}
	}
	if n == 0 {
		s.reply(unknownCommand)
	}
	return n
}

// answer returns err unless it is a miss.
func (s *session) answer(key string, item *memcache.Item, err error, withCAS bool) error {
	switch {
	case err == nil:
		s.hit(key, item, withCAS)
	case errors.Is(err, memcache.ErrCacheMiss):
		s.misses++
	default:
		return err
	}
	return nil
}

func (s *session) hit(key string, item *memcache.Item, withCAS bool) {
	s.hits++
	s.flushIfFull()
	s.out.item(key, item, withCAS)
}

// endGet puts an error in the place of END, after any items that were found,
// so that a key nobody could answer for is not taken for a miss.
func (s *session) endGet(err error) {
	if err != nil {
		s.fail(err)
	} else {
		s.reply("END")
	}
}
