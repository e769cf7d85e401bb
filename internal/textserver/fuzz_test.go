package textserver

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzSession checks that any input is handled within the limits, that only
// single words reach the backend as keys, and that neither those nor the
// replies depend on how the input is cut into packets.
func FuzzSession(f *testing.F) {
	for i, script := range append(scripts(),
		storeRequest("set", "a", 1500)+"get a b a c a\r\n", storeRequest("set", "a", 2100)+"version\r\nstats\r\nquit\r\n",
		"set a 0 0 1\r\nxx\r\n", "set  0 0 9\r\nflush_all\r\n", "set a 0 0 2147483647\r\n",
		"ms a 1\r\nx\r\n", "\x80\x0a\n", "\x16\x03", "POST / HTTP/1.1\r\n",
	) {
		f.Add([]byte(script), uint8(i))
	}
	f.Fuzz(func(t *testing.T, input []byte, packetSize uint8) {
		small := limits{line: 600, value: 2000, keysPerBatch: 3}
		run := func(packetSize int) (replies []byte, keys []string) {
			b := newMapBackend()
			b.before = func(key string) error {
				if len(key) > maxKeyLen || bytes.ContainsAny([]byte(key), " \n") {
					t.Fatalf("key %q reached the backend", key)
				}
				keys = append(keys, key)
				return nil
			}
			c := new(memoryConn)
			c.session = session{backend: b, peer: c, limits: small}
			for packet := range slices.Chunk(input, packetSize) {
				packet = slices.Clone(packet)
				c.feed(packet)
				clear(packet) // as the next read would
				if len(c.partial) > small.value+len("\r\n") {
					t.Fatalf("%d bytes are buffered", len(c.partial))
				}
			}
			c.out.seal()
			replies = bytes.Join(c.out.unsent, nil)
			if bytes.HasSuffix(replies, []byte("binary protocol "+useText)) {
				// The header echoes as much of the request's as had arrived.
				return replies[:len(replies)-len("the binary protocol "+useText)-24], keys
			}
			if len(replies) > 0 && !bytes.HasSuffix(replies, []byte("\r\n")) {
				t.Fatalf("unfinished reply %q", replies)
			}
			return replies, keys
		}
		wantReplies, wantKeys := run(len(input) + 1)
		replies, keys := run(int(packetSize) + 1)
		require.Equal(t, string(wantReplies), string(replies))
		require.Equal(t, wantKeys, keys)
	})
}
