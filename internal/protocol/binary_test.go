package protocol

import (
	"encoding/binary"
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// packet has the opaque "ABCD", and no cas id.
func packet(opcode byte, extras, key, value string) string {
	b := append(binary.BigEndian.AppendUint16([]byte{requestMagic, opcode}, uint16(len(key))), byte(len(extras)), 0, 0, 0)
	b = binary.BigEndian.AppendUint32(b, uint32(len(extras)+len(key)+len(value)))
	return string(b) + "ABCD" + string(make([]byte, 8)) + extras + key + value
}

func withToken(packet string) string {
	return packet[:16] + string(binary.BigEndian.AppendUint64(nil, 1)) + packet[headerSize:]
}

func binarySet(opcode byte, key, value string) string {
	return packet(opcode, string(make([]byte, 8)), key, value)
}

func refusal(opcode byte, status uint16, message string) string {
	b := []byte(packet(opcode, "", "", message))
	b[0] = responseMagic
	binary.BigEndian.PutUint16(b[6:], status)
	return string(b)
}

// statuses sends the packets and a quiet quit, and returns the status of each reply.
func statuses(t *testing.T, addr string, packets ...string) (statuses []uint16) {
	t.Helper()
	for rest := []byte(readToEnd(t, send(t, addr, strings.Join(packets, "")+packet(opQuitQ, "", "", "")))); len(rest) > 0; {
		statuses = append(statuses, binary.BigEndian.Uint16(rest[6:]))
		rest = rest[headerSize+binary.BigEndian.Uint32(rest[8:]):]
	}
	return statuses
}

func TestAKeyThatTheRingsCannotHoldNeverReachesTheBackend(t *testing.T) {
	b := newMapBackend()
	b.before = func(key string) error {
		t.Errorf("the backend was given %q", key)
		return nil
	}
	addr := serve(t, &Server{Backend: b})
	for _, key := range []string{"a b", "a\r\nflush_all", "\x00", "\x7f", strings.Repeat("k", 251), strings.Repeat("k", 60_000)} {
		got := statuses(t, addr, binarySet(opSetQ, key, "v"), packet(opGet, "", key, ""), packet(opDelete, "", key, ""),
			packet(opIncrement, string(make([]byte, 20)), key, ""), packet(opNoop, "", "", ""))
		assert.Equal(t, []uint16{statusInvalid, statusInvalid, statusInvalid, statusInvalid, 0}, got, "%.20q", key)

		replies := exchange(t, addr, strings.ReplaceAll("ms KEY 9 b\r\nflush_all\r\nmg KEY b q\r\nmd KEY b\r\nma KEY b N0\r\nmn\r\n", "KEY", encodeKey(key)))
		assert.Equal(t, strings.Repeat(badFormat+"\r\n", 4)+"MN\r\n", replies, "%.20q", key)
	}
}

func TestWhatBinaryCannotHonourIsRefusedInStep(t *testing.T) {
	got := statuses(t, serve(t, &Server{MaxValueBytes: 4}),
		binarySet(opSet, "a", "1"),
		withToken(packet(opAppendQ, "", "a", "2")),
		withToken(packet(opIncrementQ, string(make([]byte, 20)), "a", "")),
		packet(opFlushQ, "\x00\x00\x00\x09", "", ""),
		packet(0x21, "", "PLAIN", "a login"),
		binarySet(opAdd, "a", "12345"), packet(opGet, "", "a", ""),
		binarySet(opSetQ, "a", "12345"), packet(opGet, "", "a", ""))
	assert.Equal(t, []uint16{0, statusNotSupported, statusNotSupported, statusNotSupported, statusUnknownCommand, statusTooLarge, 0, statusTooLarge, statusNotFound}, got)
}

func TestAnOutageIsNeverABinaryMiss(t *testing.T) {
	addr, noop := serve(t, &Server{Backend: failingOn("bad", errors.New("down"))}), packet(opNoop, "", "", "")
	require.Equal(t, []uint16{0}, statuses(t, addr, binarySet(opSet, "a", "1")))
	assert.Equal(t, []uint16{statusFailed, statusFailed, 0}, statuses(t, addr, packet(opGet, "", "bad", ""), packet(opGetQ, "", "bad", ""), noop))
	assert.Equal(t, []uint16{0, statusFailed, 0}, statuses(t, addr, packet(opGetKQ, "", "bad", ""), packet(opGetKQ, "", "a", ""), noop, noop))
	assert.Equal(t, []uint16{statusFailed}, statuses(t, addr, packet(opGetKQ, "", "bad", ""), packet(opGetK, "", "a", "")))
	assert.Equal(t, []uint16{0, statusInvalid}, statuses(t, addr, packet(opGetKQ, "", strings.Repeat("k", 251), ""), packet(opTouch, "\x00\x00\x00\x00", "a", ""), noop))
}

func TestALengthPastTheLimitIsRefusedBeforeAnythingIsAllocated(t *testing.T) {
	addr := serve(t, new(Server))
	huge := func(packet string) string { return packet[:8] + "\x7f\x00\x00\x00" + packet[12:] }
	before, _ := memory()
	var conns []net.Conn
	for request, want := range map[string]string{
		huge(binarySet(opAdd, "a", "")):  refusal(opAdd, statusTooLarge, "Too large."),
		huge(packet(opGet, "", "a", "")): refusal(opGet, statusInvalid, "Invalid arguments"),
		huge(packet(0x7e, "", "", "")):   refusal(0x7e, statusUnknownCommand, "Unknown command"),
		"ms a 2000000000\r\nx":           string(ErrTooLarge),
		"add a 0 0 2000000000\r\nx":      string(ErrTooLarge),
	} {
		conns = append(conns, send(t, addr, request))
		expect(t, conns[len(conns)-1], want)
	}
	after, _ := memory()
	assert.Less(t, after-before, int64(1<<20))
	for _, conn := range conns {
		require.NoError(t, conn.Close())
	}
}

func TestAQuietSwapLeavesATokenThatIsNoNeighbourOfTheOneItCompared(t *testing.T) {
	addr := serve(t, new(Server))
	require.Equal(t, []uint16{0}, statuses(t, addr, binarySet(opSet, "a", "1"), withToken(binarySet(opSetQ, "a", "2"))))
	assert.Equal(t, lines("VA 1 c3|2|"), exchange(t, addr, lines("mg a v c|")))
}
