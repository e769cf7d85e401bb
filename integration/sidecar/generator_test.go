package sidecar

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
)

// A generator makes commands. With one seed it makes the same for two servers, but for their tokens.
type generator struct {
	*rand.Rand
	tokens map[string]uint64 // from before the pipeline
}

func keys() []string { return []string{"a", "b", "c", "é:1", strings.Repeat("k", 180)} }

func oneOf[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) key() string { return oneOf(g, keys()...) }

// value has numbers that no run of decrements shortens. memcached pads a shorter one only if no other connection is using the item.
func (g *generator) value() string {
	return oneOf(g, "5000", "5000", "7777", "x", "END\r\n", "\xff\x00", strings.Repeat("v", 3000), strings.Repeat("v", 40_000))
}

func (g *generator) ttl() int { return oneOf(g, 0, 1000, 2000) }

func (g *generator) token(key string) uint64 {
	const wrong = 1 << 40
	return oneOf(g, cmp.Or(g.tokens[key], wrong), wrong)
}

func (g *generator) classic() string {
	key, value, noreply := g.key(), g.value(), oneOf(g, "", "", " noreply")
	switch verb := oneOf(g, "set", "set", "add", "replace", "append", "prepend", "cas", "get", "gets", "gat", "gats", "delete", "touch", "incr", "decr", "rare"); verb {
	case "get", "gets":
		return fmt.Sprintf("%s %s %s\r\n", verb, key, oneOf(g, "", g.key(), g.key()+" "+g.key()))
	case "gat", "gats":
		return fmt.Sprintf("%s %d %s %s\r\n", verb, g.ttl(), key, oneOf(g, "", g.key()))
	case "delete":
		return fmt.Sprintf("delete %s%s\r\n", key, noreply)
	case "touch":
		return fmt.Sprintf("touch %s %d%s\r\n", key, oneOf(g, g.ttl(), -1), noreply)
	case "incr", "decr":
		return fmt.Sprintf("%s %s %d%s\r\n", verb, key, g.IntN(9), noreply)
	case "cas":
		return fmt.Sprintf("cas %s 1 %d %d %d%s\r\n%s\r\n", key, g.ttl(), len(value), g.token(key), noreply, value)
	case "rare":
		return oneOf(g, "bogus", "get", "incr a x", "touch a", "verbosity 0", "mn", "set a 0 0 0\r\n", "set b 0 -1 1\r\nx",
			oneOf(g, "flush_all", "delete a 1", "gat x a", "delete", "delete b 0", "set c 0 0 2000000\r\n"+strings.Repeat("v", 2_000_000))) + "\r\n"
	default:
		return fmt.Sprintf("%s %s %d %d %d%s\r\n%s\r\n", verb, key, g.Uint32(), g.ttl(), len(value), noreply, value)
	}
}

// some picks flags, and shuffles them.
func (g *generator) some(flags ...string) (picked string) {
	for _, i := range g.Perm(len(flags)) {
		if g.IntN(3) == 0 {
			picked += " " + flags[i]
		}
	}
	return picked
}

func (g *generator) meta() string {
	key, value, ttl := g.key(), g.value(), fmt.Sprint("T", g.ttl())
	compare, common := fmt.Sprint("C", g.token(key)), g.some("q", "k", fmt.Sprint("O", g.Uint32()), "Phint")
	if g.IntN(3) == 0 {
		key, common = base64.StdEncoding.EncodeToString([]byte(key)), common+" b"
	}
	switch oneOf(g, "mg", "mg", "touch", "ms", "ms", "ms", "amend", "md", "ma", "ma", "rare") {
	case "mg":
		return "mg " + key + g.some("c", "f", "s", "t", "u") + oneOf(g, "", " v", " v") + common + "\r\n"
	case "touch":
		return "mg " + key + " " + ttl + g.some("c", "f", "s", "t", "v") + common + "\r\n"
	case "ms":
		flags := g.some("c", ttl, compare, fmt.Sprint("F", g.Uint32()), oneOf(g, "MS", "ME", "MR"))
		return fmt.Sprintf("ms %s %d%s%s\r\n%s\r\n", key, len(value), flags, common, value)
	case "amend":
		return fmt.Sprintf("ms %s %d %s%s%s\r\n%s\r\n", key, len(value), oneOf(g, "MA", "MP"), g.some("c", ttl, "F3"), common, value)
	case "md":
		return "md " + key + g.some(compare) + common + "\r\n"
	case "ma":
		// T is left out, since memcached 1.6.18 loses it if an earlier reply still holds the item.
		flags := g.some("N1000 J5000", fmt.Sprint("D", g.IntN(9)), oneOf(g, "MI", "M+", "MD", "M-")) + g.some("v", "t", "c")
		if strings.Contains(flags, "N") { // memcached is never quiet about a counter that it creates
			common = strings.Replace(common, " q", "", 1)
		}
		return "ma " + key + flags + common + "\r\n"
	default:
		return oneOf(g, "mn", "mn", "mg a v v", "mg a !", "mg * b", "mg a Tx", "ms a 1 MX\r\nx", "ms a 1 Fx\r\nx", "ma a MX", "ma a Dx", "md a Cx",
			"mg a O"+strings.Repeat("o", 40), "ms a 0\r\n", "get a") + "\r\n"
	}
}

func packet(opcode byte, opaque uint32, token uint64, extras, key, value string) string {
	b := append(binary.BigEndian.AppendUint16([]byte{0x80, opcode}, uint16(len(key))), byte(len(extras)), 0, 0, 0)
	b = binary.BigEndian.AppendUint32(b, uint32(len(extras)+len(key)+len(value)))
	return string(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(b, opaque), token)) + extras + key + value
}

func words(numbers ...uint32) string {
	b, _ := binary.Append(nil, binary.BigEndian, numbers)
	return string(b)
}

func (g *generator) binary() string {
	key, opaque, ttl := g.key(), g.Uint32(), oneOf(g, uint32(g.ttl()), uint32(g.ttl()), 0x9000_0000)
	token := oneOf(g, 0, 0, g.token(key))
	switch oneOf(g, "get", "get", "touch", "store", "store", "store", "amend", "delete", "count", "count", "rare") {
	case "get":
		return packet(oneOf[byte](g, 0x00, 0x09, 0x0c, 0x0d), opaque, 0, "", key, "")
	case "touch":
		return packet(oneOf[byte](g, 0x1c, 0x1d, 0x1e, 0x23, 0x24), opaque, 0, words(ttl), key, "")
	case "store":
		return packet(oneOf[byte](g, 0x01, 0x02, 0x03, 0x11, 0x12, 0x13), opaque, token, words(g.Uint32(), ttl), key, g.value())
	case "amend":
		return packet(oneOf[byte](g, 0x0e, 0x0f, 0x19, 0x1a), opaque, 0, "", key, g.value())
	case "delete":
		return packet(oneOf[byte](g, 0x04, 0x14), opaque, token, "", key, "")
	case "count":
		return packet(oneOf[byte](g, 0x05, 0x06, 0x15, 0x16), opaque, 0, words(0, g.Uint32N(9), 0, 5000, oneOf(g, ttl, 1<<32-1)), key, "")
	default:
		return oneOf(g, packet(0x0a, opaque, 0, "", "", ""), packet(0x10, opaque, 0, "", "bogus", ""),
			packet(0x01, opaque, 0, words(0, 0), key, ""), oneOf(g, packet(0x08, opaque, 0, "", "", ""), packet(0x18, opaque, 0, words(0), "", ""),
				packet(0x01, opaque, 0, words(0, 0), key, strings.Repeat("v", 2_000_000))))
	}
}
