package fake

// bitmap returns key's entry, or nil, and the place of a bit in it. Otherwise it answers why it cannot.
func (s *redisSession) bitmap(key, offset string) (e *entry, index int, mask byte, ok bool) {
	bit, ok := parseInteger(offset)
	switch e = s.findBits(key); {
	case !ok || bit < 0 || bit/8 >= maxStringSize:
		s.fail("ERR bit offset is not an integer or out of range")
		return nil, 0, 0, false
	case e != nil && e.kind != kindString:
		s.fail(wrongType)
		return nil, 0, 0, false
	case e != nil && e.bits == nil:
		e.bits = []byte(e.text)
	}
	return e, int(bit / 8), 0x80 >> (bit % 8), true
}

func (s *redisSession) getBit(args []string) {
	if e, index, mask, ok := s.bitmap(args[1], args[2]); ok {
		s.integer(oneIf(e != nil && index < len(e.bits) && e.bits[index]&mask != 0))
	}
}

func (s *redisSession) setBit(args []string) {
	if args[3] != "0" && args[3] != "1" {
		s.fail("ERR bit is not an integer or out of range")
		return
	}
	e, index, mask, ok := s.bitmap(args[1], args[2])
	if !ok {
		return
	}
	if e == nil {
		e = s.create(args[1], kindString)
	}
	e.bits = append(e.bits, make([]byte, max(index+1-len(e.bits), 0))...)
	s.integer(oneIf(e.bits[index]&mask != 0))
	if e.bits[index] &^= mask; args[3] == "1" {
		e.bits[index] |= mask
	}
}
