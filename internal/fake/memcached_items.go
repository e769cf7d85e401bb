package fake

// An item is a stored value, and a link in its server's LRU list.
type item struct {
	key, value string
	flags      uint32
	cas        uint64
	expires    int64 // a tick; zero is never
	accessed   int64 // a tick
	fetched    bool
	stale      bool // marked by `md I`
	tokenSent  bool // some client has won the right to recache it

	newer, older *item
}

// itemSize is what an item counts against maxItemSize.
func itemSize(keySize, valueSize int, flags uint32) int {
	const header, flagsField = 59, 4
	if flags != 0 {
		return header + flagsField + keySize + valueSize
	}
	return header + keySize + valueSize
}

func (it *item) size() int { return itemSize(len(it.key), len(it.value), it.flags) }

// The methods below need m.mu.

func (m *Memcached) expired(it *item) bool { return it.expires != 0 && it.expires <= m.tick }

// find returns key's item unless it has expired, and leaves the LRU alone.
func (m *Memcached) find(key []byte) *item {
	it := m.items[string(key)]
	if it != nil && m.expired(it) {
		m.remove(it)
		return nil
	}
	return it
}

// bump counts a read of it.
func (m *Memcached) bump(it *item) {
	it.accessed, it.fetched = m.tick, true
	m.unlink(it)
	m.link(it)
}

// put stores next under key with a new CAS id, in place of old, which may be nil.
func (m *Memcached) put(key []byte, old *item, next item) *item {
	it := old
	if it == nil {
		if m.items == nil {
			m.items = make(map[string]*item)
		}
		it = &item{key: string(key)}
		m.items[it.key] = it
	} else {
		m.unlink(it)
	}
	next.key, next.cas, next.accessed = it.key, m.nextCAS(), m.tick
	*it = next
	m.link(it)
	m.trim()
	return it
}

func (m *Memcached) remove(it *item) {
	m.unlink(it)
	delete(m.items, it.key)
}

func (m *Memcached) evict(it *item) {
	m.remove(it)
	m.evictions++
}

// trim evicts down to the capacity. As in memcached, expired items go first.
func (m *Memcached) trim() {
	if m.capacity <= 0 || len(m.items) <= m.capacity {
		return
	}
	m.reclaim()
	for len(m.items) > m.capacity {
		m.evict(m.oldest)
	}
}

func (m *Memcached) reclaim() {
	for it := m.oldest; it != nil; {
		next := it.newer
		if m.expired(it) {
			m.remove(it)
		}
		it = next
	}
}

func (m *Memcached) flush() { m.items, m.newest, m.oldest, m.flushAt = nil, nil, nil, 0 }

func (m *Memcached) link(it *item) {
	it.newer, it.older = nil, m.newest
	if m.newest != nil {
		m.newest.newer = it
	} else {
		m.oldest = it
	}
	m.newest = it
}

func (m *Memcached) unlink(it *item) {
	if it.newer != nil {
		it.newer.older = it.older
	} else {
		m.newest = it.older
	}
	if it.older != nil {
		it.older.newer = it.newer
	} else {
		m.oldest = it.newer
	}
}
