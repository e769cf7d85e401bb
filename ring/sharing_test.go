package ring

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/tier"
)

func TestWaitingReadsMergeAndEachCallerOwnsItsBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, accept := scripted(t)
		replies := together(n, On(Get, "a"), On(Get, "b"), On(Get, "a"))
		accept().greet("1").expect("gets a b\r\n").reply("VALUE a 7 2 5", "hi", "END")

		got := replies()
		require.ErrorIs(t, got[1].Err, memcache.ErrCacheMiss)
		got[0].Value[0] = 'X'
		assert.Equal(t, "hi", string(got[2].Value))
		assert.EqualValues(t, 7, got[2].Flags)
	})
}

func TestAValueIsWithheldOnlyFromReadersWithNoRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, accept := scripted(t)
		value := strings.Repeat("v", 2000)
		read := func(key string, hasRoom bool) Command {
			return Command{Verb: Get, Item: memcache.Item{Key: key}, Room: func(int) bool { return hasRoom }}
		}
		replies := together(n, read("a", false), read("b", false), On(Get, "b"), read("c", true), read("c", false), read("d", false))
		accept().greet("1").expect("gets a b c d\r\n").
			reply("VALUE a 7 2000 5", value, "VALUE b 0 2000 6", value, "VALUE c 0 2000 7", value, "VALUE d 0 5 8", "small", "END")

		got := replies()
		for i, want := range map[int]string{0: "", 2: value, 3: value, 4: "", 5: "small"} {
			require.NoError(t, got[i].Err)
			assert.Equal(t, want, string(got[i].Value), i)
			assert.Equal(t, want == "", got[i].Withheld == len(value), i)
		}
		assert.EqualValues(t, 7, got[0].Flags)
	})
}

func TestARefusalInAPipelineIsOnlyItsOwnCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, accept := scripted(t)
		replies := together(n, store(Set, "a", "1"), store(Set, "b", "2"), On(Increment, "c"), store(Add, "d", "4"), On(Decrement, "e"), store(Set, "f", "6"))
		accept().greet("1").
			expect("set a 0 0 1\r\n1\r\nset b 0 0 1\r\n2\r\nincr c 0\r\nadd d 0 0 1\r\n4\r\ndecr e 0\r\nset f 0 0 1\r\n6\r\n").
			reply("SERVER_ERROR object too large for cache", "STORED", "CLIENT_ERROR cannot increment or decrement non-numeric value", "NOT_STORED", "41",
				"SERVER_ERROR Out of memory during read")

		got := replies()
		for i, want := range []error{ErrTooLarge, nil, ErrNotNumeric, memcache.ErrNotStored, nil, tier.ErrNoRoom} {
			assert.Equal(t, want, got[i].Err, i)
		}
		assert.EqualValues(t, 41, got[4].Number)
		assert.NoError(t, n.Status().Err)
	})
}

func TestACancelledCallersReplyGoesToNoOneElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, accept := scripted(t)
		ctx, cancel := context.WithCancel(t.Context())
		abandoned := n.Start(ctx, On(Get, "a"))
		p := accept().greet("1").expect("gets a\r\n")
		cancel()
		_, err := abandoned.Wait(ctx)
		require.ErrorIs(t, err, context.Canceled)
		p.reply("VALUE a 0 1 1", "A", "END")
		synctest.Wait()

		next := n.Start(t.Context(), On(Get, "b"))
		p.expect("gets b\r\n").reply("VALUE b 0 1 2", "B", "END")
		assert.Equal(t, "B", string(next.Replies()[0].Value))
	})
}

func TestAReadNeverJoinsOneAlreadySent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, accept := scripted(t)
		early := n.Start(t.Context(), On(Get, "k"))
		slow := accept().greet("1").expect("gets k\r\n")
		late := n.Start(t.Context(), On(Get, "k"))
		accept().greet("1").expect("gets k\r\n").reply("VALUE k 0 3 2", "new", "END")
		slow.reply("VALUE k 0 3 1", "old", "END")
		assert.Equal(t, "new", string(late.Replies()[0].Value))
		assert.Equal(t, "old", string(early.Replies()[0].Value))
	})
}

func TestLargeValuesLeaveTheOtherSendersFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, accept := scripted(t)
		big := strings.Repeat("x", largeCall)
		n.Start(t.Context(), store(Set, "big", big))
		accept().greet("1").expect("set big 0 0 32768\r\n" + big + "\r\n")
		for range 4 {
			n.Start(t.Context(), On(Get, "big"))
		}
		accept().greet("1").expect("gets big\r\n")

		start := time.Now()
		small := n.Start(t.Context(), On(Get, "small"))
		accept().greet("1").expect("gets small\r\n").reply("END")
		require.ErrorIs(t, small.Replies()[0].Err, memcache.ErrCacheMiss)
		assert.Zero(t, time.Since(start))
	})
}

func TestGarbledRepliesFailTheCallAndAreNotQuoted(t *testing.T) {
	for name, c := range map[string]struct {
		cmd            Command
		request, reply string
	}{
		"another key":   {On(Get, "k"), "gets k\r\n", "VALUE other 0 6 1\r\nsecret\r\nEND\r\n"},
		"wrong length":  {On(Get, "k"), "gets k\r\n", "VALUE k 0 3 1\r\nsecret\r\nEND\r\n"},
		"bare value":    {On(Get, "k"), "gets k\r\n", "secret\r\n"},
		"lone newline":  {On(Increment, "k"), "incr k 0\r\n", "\n"},
		"not a number":  {On(Increment, "k"), "incr k 0\r\n", "secret\r\n"},
		"not a verdict": {store(Set, "k", "v"), "set k 0 0 1\r\nv\r\n", "secret\r\n"},
		"short meta":    {On(Inspect, "k"), "mg k v f c t u\r\n", "VA 6 f\r\nsecret\r\n"},
		"bad meta":      {On(Inspect, "k"), "mg k v f c t u\r\n", "VA 6 f c t\r\nsecret\r\n"},
		"meta length":   {On(Inspect, "k"), "mg k v f c t u\r\n", "VA 3 f0 c1 t5\r\nsecret\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n, accept := scripted(t)
				replies := together(n, c.cmd)
				_, _ = accept().greet("1").expect(c.request).Write([]byte(c.reply))
				err := replies()[0].Err
				require.ErrorIs(t, err, errGarbled)
				assert.NotContains(t, err.Error(), "secret")
				assert.Error(t, n.Status().Err)
			})
		})
	}
}

func TestACutPipelineKeepsItsRepliesAndRepeatsOnlyWhatIsSafe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, accept := scripted(t)
		opened := together(n, Command{Verb: Ping})
		p := accept().greet("1").expect("mn\r\n").reply("MN")
		opened()
		synctest.Wait()

		replies := together(n, On(Increment, "a"), On(Increment, "b"), On(Delete, "c"), On(Get, "d"))
		_ = p.expect("incr a 0\r\nincr b 0\r\ndelete c\r\n").reply("1").Close()
		accept().greet("1").expect("delete c\r\n").reply("DELETED").expect("gets d\r\n").reply("END")

		got := replies()
		require.NoError(t, got[0].Err)
		require.ErrorIs(t, got[1].Err, tier.ErrOutcomeUnknown)
		require.NoError(t, got[2].Err)
		require.ErrorIs(t, got[3].Err, memcache.ErrCacheMiss)
		assert.NoError(t, n.Status().Err)
	})
}
