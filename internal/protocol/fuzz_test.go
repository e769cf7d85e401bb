package protocol

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/tier"
)

func FuzzClassic(f *testing.F) {
	fuzzSession(f, append(scripts(),
		storeRequest("set", "a", 1500)+"get a b a c a\r\n", storeRequest("set", "a", 2100)+"version\r\nstats\r\nquit\r\n",
		"set a 0 0 1\r\nxx\r\n", "set  0 0 9\r\nflush_all\r\n", "set a 0 0 2147483647\r\n", "\x16\x03", "POST / HTTP/1.1\r\n",
	)...)
}

func FuzzMeta(f *testing.F) {
	fuzzSession(f,
		lines("ms a 2 F3 T0 c k Oab|10|mg a v f s c k q u|mg a T0 v c|ma a MD D3 v c|md a C1 q|md a k|mn|"),
		lines("ms w6k= 1 b k ME|x|ms w6k= 1 b MA N0 s|y|mg w6k= b k v|ma b N0 J7 T0 v|ms b 1 C2 MR|z|me a|"),
		lines("ms a 2100 q|"+strings.Repeat("v", 2100)+"|mg a h|mg a v v|mg \xff \xff|ms a|"), "ms a 2147483647\r\n")
}

func FuzzBinary(f *testing.F) {
	counter := string(make([]byte, 20))
	fuzzSession(f,
		binarySet(opSet, "a", "10")+packet(opGetK, "", "a", "")+packet(opIncrement, counter, "a", "")+packet(opDecrementQ, counter, "b", ""),
		withToken(binarySet(opReplaceQ, "a", ""))+packet(opAppend, "", "a", "x")+packet(opGATKQ, "\x00\x00\x00\x00", "a", "")+packet(opNoop, "", "", ""),
		binarySet(opSet, "a", strings.Repeat("v", 2100))+withToken(packet(opDelete, "", "a b", ""))+packet(opStat, "", "items", "")+packet(opFlush, "", "", ""),
		packet(opVersion, "", "", "")+packet(0x20, "", "", "x")+packet(opQuit, "", "", ""), "\x80\x01\xff\xff\xff\x00\x00\x00\xff\xff\xff\xff"+counter)
}

// fuzzSession checks that any input is handled within the limits, that only valid keys reach the
// backend, that replies are whole, and that neither they nor the items depend on how the input is cut into packets.
func fuzzSession(f *testing.F, seeds ...string) {
	for i, seed := range seeds {
		f.Add([]byte(seed), uint8(i))
	}
	f.Fuzz(func(t *testing.T, input []byte, packetSize uint8) {
		// One request at a time gives the same cas ids each time. A pipeline has to leave the same values.
		want, wantItems := feedInPackets(t, input, len(input)+1, 1)
		got, _ := feedInPackets(t, input, int(packetSize)+1, 1)
		if !bytes.Contains(input, []byte(" t")) { // the time may tick between the runs
			require.Equal(t, string(want), string(got))
		}
		_, items := feedInPackets(t, input, len(input)+1, 5)
		if !bytes.ContainsAny(input, "C\x80") && !bytes.Contains(input, []byte("cas")) {
			require.Equal(t, wantItems, items)
		}
	})
}

func feedInPackets(t *testing.T, input []byte, packetSize, batch int) (replies []byte, items map[string]string) {
	b, c := newMapBackend(), new(memoryConn)
	var once sync.Once
	b.before = func(key string) error {
		if key != "" && !tier.IsKey(key) {
			once.Do(func() { t.Errorf("key %q reached the backend", key) })
		}
		return nil
	}
	c.session = session{backend: b, peer: c, limits: limits{line: 600, value: 2000, batch: batch}}
	for packet := range slices.Chunk(input, packetSize) {
		packet = slices.Clone(packet)
		c.feed(packet)
		clear(packet) // as the next read would
		require.LessOrEqual(t, cap(c.partial), c.limits.value+len(lineEnd))
	}
	c.out.seal()
	replies = bytes.Join(c.out.unsent, nil)
	for rest := replies; len(rest) > 0 && c.binary; {
		require.EqualValues(t, responseMagic, rest[0])
		rest = rest[headerSize+binary.BigEndian.Uint32(rest[8:]):]
	}
	require.True(t, c.binary || len(replies) == 0 || bytes.HasSuffix(replies, []byte(lineEnd)), "unfinished reply %q", replies)
	items = make(map[string]string)
	for key, item := range b.items {
		items[key] = string(item.Value)
	}
	require.NotContains(t, items, "")
	return replies, items
}
