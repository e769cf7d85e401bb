package fake

import (
	"net/url"
	"strings"
)

const memcachedVersion = "1.6.18"

func (s *memcachedSession) flushAll() {
	if !s.accept(1, 3) {
		return
	}
	var delay int32
	if len(s.words) > 1+int(oneIf(s.noreply)) {
		var ok bool
		if delay, ok = parseInt32(s.words[1]); !ok {
			s.say(badExpiration)
			return
		}
	}
	// memcached flushes a second before it was asked to.
	if s.flushAt = s.deadline(delay) - 1; s.flushAt <= s.tick {
		s.flush()
		s.nextCAS() // it spends an id to tell old items from new ones
	}
	s.say("OK")
}

func (s *memcachedSession) stats() {
	switch {
	case len(s.words) == 1:
		s.reclaim()
		s.stat("pid", s.pid)
		s.stat("uptime", s.tick-firstTick+2) // memcached's starts at 2
		s.stat("time", s.unixTime(s.tick))
		s.say("STAT version " + memcachedVersion)
		s.stat("curr_items", int64(len(s.items)))
		s.stat("evictions", s.evictions)
	case string(s.words[1]) == "items": // as if all were in one slab class
		if s.reclaim(); len(s.items) > 0 || s.evictions > 0 {
			s.stat("items:1:number", int64(len(s.items)))
			s.stat("items:1:evicted", s.evictions)
		}
	case string(s.words[1]) == "settings":
		s.say("STAT evictions on")
		s.say("STAT cas_enabled yes")
		s.stat("item_size_max", maxItemSize)
		s.say("STAT lru_crawler yes")
		s.say("STAT flush_enabled yes")
		s.say("STAT dump_enabled yes")
	default:
		s.say(unknownCommand)
		return
	}
	s.say("END")
}

func (s *memcachedSession) stat(name string, value int64) {
	s.out = append(append(s.out, "STAT "...), name...)
	s.writeInt(" ", value)
	s.say("")
}

// metadump lists every item at once, least recently used first, as if all were
// in one slab class.
func (s *memcachedSession) metadump() {
	if len(s.words) != 3 || string(s.words[1]) != "metadump" {
		s.say(unknownCommand)
		return
	}
	if which := string(s.words[2]); which != "hash" && which != "all" {
		s.say("BADCLASS invalid class id")
		return
	}
	s.reclaim()
	for it := s.oldest; it != nil; it = it.newer {
		expires, fetched := int64(-1), " fetch=no"
		if it.expires != 0 {
			expires = s.unixTime(it.expires)
		}
		if it.fetched {
			fetched = " fetch=yes"
		}
		s.out = append(append(s.out, "key="...), strings.ReplaceAll(url.QueryEscape(it.key), "+", "%20")...)
		s.writeInt(" exp=", expires)
		s.writeInt(" la=", s.unixTime(it.accessed))
		s.writeUint(" cas=", it.cas)
		s.out = append(s.out, fetched...)
		s.writeInt(" cls=1 size=", int64(it.size()))
		s.out = append(s.out, '\n')
	}
	s.say("END")
}
