package fake

// A storeMode is the letter that `ms M` takes.
type storeMode byte

const (
	modeSet     storeMode = 'S'
	modeAdd     storeMode = 'E'
	modeReplace storeMode = 'R'
	modeAppend  storeMode = 'A'
	modePrepend storeMode = 'P'
)

// An outcome is a store's reply in the classic and in the meta protocol.
type outcome struct{ classic, meta string }

// A write is a storage command of either protocol.
type write struct {
	mode       storeMode
	key, value []byte
	flags      uint32
	expires    int64
	compare    bool
	cas        uint64
	invalidate bool // an older CAS id stores the value as stale
}

// apply carries out w, and returns the item if it was stored.
func (m *Memcached) apply(w *write) (*item, outcome) {
	notStored, exists := outcome{"NOT_STORED", "NS"}, outcome{"EXISTS", "EX"}
	old, next := m.find(w.key), item{flags: w.flags, expires: w.expires}
	joins := w.mode == modeAppend || w.mode == modePrepend
	switch {
	case w.mode == modeAdd:
		if old != nil {
			m.unlink(old)
			m.link(old)
			return nil, notStored
		}
	case joins:
		if old != nil && w.cas != 0 && w.cas != old.cas {
			return nil, exists
		}
		if old == nil || old.size()+len(w.value) > maxItemSize {
			return nil, notStored
		}
		next.flags, next.expires = old.flags, old.expires
	case w.compare && old == nil:
		return nil, outcome{"NOT_FOUND", "NF"}
	case w.compare && w.invalidate && w.cas < old.cas:
		next.expires, next.stale, next.tokenSent = old.expires, true, old.tokenSent
	case w.compare && w.cas != old.cas:
		return nil, exists
	case w.mode == modeReplace && old == nil:
		return nil, notStored
	}
	switch w.mode {
	case modeAppend:
		next.value = old.value + string(w.value)
	case modePrepend:
		next.value = string(w.value) + old.value
	default:
		next.value = string(w.value)
	}
	return m.put(w.key, old, next), outcome{"STORED", "HD"}
}

// readValue fills in w's value, or answers why it cannot be stored. One that is
// too large takes the old value with it if dropOld is set.
func (s *memcachedSession) readValue(w *write, size int, dropOld bool) bool {
	value, terminated := s.takeBlock(size)
	switch {
	case s.incomplete:
	case itemSize(len(w.key), size, w.flags) > maxItemSize:
		if old := s.find(w.key); old != nil && dropOld {
			s.remove(old)
		}
		s.say(tooLarge)
	case !terminated:
		s.say(badChunk)
	default:
		w.value = value
		return true
	}
	return false
}

func (s *memcachedSession) store(mode storeMode, compare bool) {
	words := 5
	if compare {
		words++
	}
	if !s.accept(words, words+1) {
		return
	}
	flags, flagsOK := parseUint64(s.words[2])
	expiration, expirationOK := parseInt32(s.words[3])
	size, ok := parseInt32(s.words[4])
	w := write{mode: mode, key: s.words[1], flags: uint32(flags), expires: s.deadline(expiration), compare: compare}
	if ok && compare {
		w.cas, ok = parseUint64(s.words[5])
	}
	if !ok || !flagsOK || !expirationOK || size < 0 {
		s.say(badFormat)
		return
	}
	if s.readValue(&w, int(size), mode == modeSet && !compare) {
		_, result := s.apply(&w)
		s.say(result.classic)
	}
}
