package fake

func (s *memcachedSession) metaGet() {
	if !s.acceptMeta(2) {
		return
	}
	f, refusal := s.parseMeta(s.words[2:])
	if refusal != "" {
		s.say(refusal)
		return
	}
	it := s.find(s.words[1])
	created := it == nil && f.has('N')
	if created {
		it = s.put(s.words[1], nil, item{})
	}
	if it == nil {
		if !f.has('q') {
			s.sayMeta("EN", &f)
		}
		return
	}
	if f.has('v') {
		s.writeInt("VA ", int64(len(it.value)))
	} else {
		s.out = append(s.out, "HD"...)
	}
	s.offerToken(it, s.applyGetFlags(it, &f, created))
	s.say("")
	if f.has('v') {
		s.say(it.value)
	}
	if !f.has('u') {
		s.bump(it)
	}
}

// applyGetFlags acts on the flags in the order given, so a `t` sees only the
// changes before it. It reports whether the caller should recache the item.
func (s *memcachedSession) applyGetFlags(it *item, f *metaFlags, created bool) (won bool) {
	for _, word := range f.words {
		switch word[0] {
		case 'T':
			it.expires = f.expires
		case 'N':
			if created {
				it.expires, won = f.vivifyExpires, true
			}
		case 'R':
			won = won || !created && !it.tokenSent && it.expires != 0 && it.expires < f.recacheBefore
		case 'c':
			s.writeUint(" c", it.cas)
		case 'f':
			s.writeUint(" f", uint64(it.flags))
		case 's':
			s.writeInt(" s", int64(len(it.value)))
		case 'l':
			s.writeInt(" l", s.tick-it.accessed)
		case 'h':
			s.writeInt(" h", oneIf(it.fetched))
		case 't':
			if it.expires == 0 {
				s.out = append(s.out, " t-1"...)
			} else {
				s.writeUint(" t", uint64(uint32(it.expires-s.tick)))
			}
		default:
			s.echo(word)
		}
	}
	return won
}

// offerToken gives the right to recache to the first reader that should have it.
func (s *memcachedSession) offerToken(it *item, won bool) {
	if it.tokenSent {
		s.out = append(s.out, " Z"...)
	}
	if it.stale {
		s.out = append(s.out, " X"...)
	}
	if won || it.stale && !it.tokenSent {
		s.out = append(s.out, " W"...)
		it.tokenSent = true
	}
}

func oneIf(b bool) int64 {
	if b {
		return 1
	}
	return 0
}
