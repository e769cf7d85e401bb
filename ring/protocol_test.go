package ring

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/tier"
)

const testMaxValue = 1 << 10

func parserOf(replies string) parser {
	return parser{bufio.NewReader(strings.NewReader(replies)), testMaxValue}
}

func TestEachVerbIsEncodedAndItsRepliesAreUnderstood(t *testing.T) {
	for _, c := range []struct {
		verb           Verb
		request, reply string
		answer         error
	}{
		{Set, "set k 7 60 2\r\nhi\r\n", "STORED", nil},
		{Set, "set k 7 60 2\r\nhi\r\n", "SERVER_ERROR out of memory storing object", tier.ErrNoRoom},
		{Add, "add k 7 60 2\r\nhi\r\n", "NOT_STORED", memcache.ErrNotStored},
		{Replace, "replace k 7 60 2\r\nhi\r\n", "STORED", nil},
		{Append, "append k 7 60 2\r\nhi\r\n", "SERVER_ERROR object too large for cache", ErrTooLarge},
		{Prepend, "prepend k 7 60 2\r\nhi\r\n", "STORED", nil},
		{CompareAndSwap, "cas k 7 60 2 18446744073709551615\r\nhi\r\n", "EXISTS", memcache.ErrCASConflict},
		{Delete, "delete k\r\n", "DELETED", nil},
		{Delete, "delete k\r\n", "NOT_FOUND", memcache.ErrCacheMiss},
		{Touch, "touch k 60\r\n", "TOUCHED", nil},
		{Increment, "incr k 3\r\n", "18446744073709551615", nil},
		{Decrement, "decr k 3\r\n", "NOT_FOUND", memcache.ErrCacheMiss},
		{Inspect, "mg k v f c t u\r\n", "EN", memcache.ErrCacheMiss},
		{Inspect, "mg k v f c t u\r\n", "VA 0 f0 c1 t5 W\r\n", nil},
		{Flush, "flush_all\r\n", "OK", nil},
		{Flush, "flush_all\r\n", "CLIENT_ERROR flush_all not allowed", ErrNoFlush},
		{Flush, "flush_all\r\n", "ERROR", ErrNoFlush},
		{Ping, "mn\r\n", "MN", nil},
	} {
		cmd := Command{Verb: c.verb, Item: memcache.Item{Key: "k", Value: []byte("hi"), Flags: 7, Expiration: 60}, Number: 3}
		var sent bytes.Buffer
		w := bufio.NewWriter(&sent)
		encode(w, &cmd, 1<<64-1)
		require.NoError(t, w.Flush())
		assert.Equal(t, c.request, sent.String())

		answer, err := parserOf(c.reply + "\r\n").reply(&cmd)
		require.NoError(t, err, c.reply)
		assert.Equal(t, c.answer, answer, c.reply)
	}
}

func TestASetLearnsItsTokenFromAServerThatCanTell(t *testing.T) {
	for version, tells := range map[string]bool{"1.6.9": false, "1.6.10": true, "1.6.45-beta": true, "1.10.0": true, "2": true, "": false} {
		synctest.Test(t, func(t *testing.T) {
			n, accept := scripted(t)
			go func() {
				p := accept().expect("stats\r\nstats settings\r\nmn\r\n").reply("STAT version "+version, statsOf("1"), "END", "MN")
				if tells {
					p.expect("ms k 2 c F7 T2592001\r\nhi\r\n").reply("HD c5")
				} else {
					p.expect("set k 7 2592001 2\r\nhi\r\n").reply("STORED")
				}
				p.expect("mg k f c u\r\n").reply("HD f7 c5")
			}()
			set := n.Do(Command{Verb: Set, Item: memcache.Item{Key: "k", Value: []byte("hi"), Flags: 7, Expiration: -1, CasID: 9}})
			held := n.Do(Command{Verb: Inspect, Item: memcache.Item{Key: "k"}, NoValue: true})
			require.NoError(t, errors.Join(set.Err, held.Err))
			assert.EqualValues(t, 7, held.Flags)
			assert.NotZero(t, held.CasID)
			assert.Equal(t, map[bool]uint64{true: held.CasID}[tells], set.CasID, version)
		})
	}
}

// The scripted connection has no buffer, so a client that sent all of it first would wait for ever.
func TestALongCallIsSentInPiecesThatFitTheSocketBuffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, accept := scripted(t)
		key := strings.Repeat("k", 240)
		const fits = maxBatch / (lineSize + 240)
		go func() {
			p := accept().greet("1")
			for _, count := range []int{fits, 1} {
				p.expect(strings.Repeat("delete "+key+"\r\n", count)).reply(slices.Repeat([]string{"DELETED"}, count)...)
			}
		}()
		for _, reply := range n.DoAll(nil, slices.Repeat([]Command{On(Delete, key)}, fits+1)...) {
			require.NoError(t, reply.Err)
		}
	})
}

func TestALengthPastTheLimitIsRefusedBeforeItsValueIsRead(t *testing.T) {
	cmd := On(Inspect, "k")
	_, err := parserOf("VA 1025 f0 c1 t5\r\n").reply(&cmd)
	require.ErrorIs(t, err, errGarbled)
	require.ErrorIs(t, parserOf("VALUE k 0 18446744073709551615 1\r\n").values(&mergedRead{wanted: map[string]*Command{"k": &cmd}}), errGarbled)
}

// Whatever a server sends, a value is bytes that it announced, and no error quotes other text than its complaints.
func FuzzParser(f *testing.F) {
	for verb, reply := range map[Verb]string{
		Get: "VALUE k 1 6 9\r\nsecret\r\nEND\r\n", Inspect: "VA 6 f1 c9 t-1\r\nsecret\r\n", Set: "SERVER_ERROR no\r\n",
		Increment: "41\r\n", Delete: "secret\r\n", Ping: "STAT pid 1\r\nEND\r\n",
	} {
		f.Add(uint8(verb), reply)
	}
	f.Fuzz(func(t *testing.T, verb uint8, replies string) {
		cmd := On(Verb(verb)%(Decrement+1), "k")
		var err error
		if cmd.Verb == Get {
			err = parserOf(replies).values(&mergedRead{wanted: map[string]*Command{"k": &cmd}})
		} else {
			_, err = parserOf(replies).reply(&cmd)
		}
		_, statsErr := parserOf(replies).stats()
		for _, err := range []error{err, statsErr} {
			if err != nil && !strings.Contains(replies, "ERROR") {
				require.NotContains(t, err.Error(), "secret")
			}
		}
		require.LessOrEqual(t, len(cmd.Value), testMaxValue)
		if cmd.Value != nil {
			require.Contains(t, replies, "\r\n"+string(cmd.Value)+"\r\n")
		}
	})
}

// Any value comes back whole, though it looks like a reply itself.
func FuzzValuesAreParsedWhole(f *testing.F) {
	f.Add([]byte("\r\nEND\r\nVALUE k 0 1\r\n"), uint32(1<<32-1), uint64(1<<64-1))
	f.Fuzz(func(t *testing.T, value []byte, flags uint32, casID uint64) {
		value = value[:min(len(value), testMaxValue)]
		classic, meta := On(Get, "k"), On(Inspect, "k")
		p := parserOf(fmt.Sprintf("VALUE k %[1]d %[2]d %[3]d\r\n%[4]s\r\nEND\r\nVA %[2]d f%[1]d c%[3]d t-1\r\n%[4]s\r\n", flags, len(value), casID, value))
		require.NoError(t, p.values(&mergedRead{asked: []*Command{&classic}}))
		answer, err := p.reply(&meta)
		require.NoError(t, err)
		require.NoError(t, answer)
		for _, got := range []Command{classic, meta} {
			assert.Equal(t, memcache.Item{Key: "k", Value: append([]byte{}, value...), Flags: flags, CasID: casID}, got.Item)
		}
	})
}

// A proxy answers for each of its servers in turn.
func TestRepliesReachTheirReadsInAnyOrder(t *testing.T) {
	for _, order := range []string{"abcd", "bd", "dcba", "cadb"} {
		read, replies := &mergedRead{wanted: make(map[string]*Command)}, ""
		for key := range strings.SplitSeq("abcd", "") {
			cmd := On(Get, key)
			read.wanted[key], read.asked = &cmd, append(read.asked, &cmd)
		}
		for key := range strings.SplitSeq(order, "") {
			replies += "VALUE " + key + " 0 1 7\r\n" + key + "\r\n"
		}
		require.NoError(t, parserOf(replies+"END\r\n").values(read), order)
		for key, cmd := range read.wanted {
			assert.Equal(t, strings.Contains(order, key), string(cmd.Value) == key, "%s in %s", key, order)
		}
	}
}
