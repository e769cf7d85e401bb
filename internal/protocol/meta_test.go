package protocol

import (
	"encoding/base64"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/internal/tier"
)

func encodeKey(key string) string { return base64.StdEncoding.EncodeToString([]byte(key)) }

// lines turns each bar into a line end.
func lines(text string) string { return strings.ReplaceAll(text, "|", "\r\n") }

func TestAFlagThatCannotBeHonouredIsNamedAndChangesNothing(t *testing.T) {
	addr := serve(t, new(Server))
	exchange(t, addr, lines("ms a 1|5|"))
	for request, flag := range map[string]string{
		"mg a v h": "h", "mg a l q": "l", "mg b N30": "N", "mg a R30": "R", "mg a C1 v": "C", "mg a T-1 u": "u", "mg a T-1 E9": "E",
		"ms a 9 I C1|flush_all": "I", "ms a 1 E9 q|6": "E", "ms a 1 MA C1|6": "C", "md a I": "I", "md a x": "x", "ma a C1": "C", "ma a E9": "E",
	} {
		want := "CLIENT_ERROR twinring does not support the " + flag + " flag in this " + request[:2] + " command|VA 1 c1|5|"
		assert.Equal(t, lines(want), exchange(t, addr, lines(request+"|mg a v c|")), request)
	}
}

func TestAKeyIsGivenBackAsItWasAskedFor(t *testing.T) {
	got := exchange(t, serve(t, new(Server)), lines("ms w6k= 1 b k|x|mg é k|mg w6k= k b O1|mg YQ== b k|"))
	assert.Equal(t, lines("HD kw6k= b|HD ké|HD kw6k= b O1|EN kYQ== b|"), got)
}

// Newer releases of memcached have these, so the comparison with the installed one leaves them out.
func TestMetaSetGivesTheSizeAndCreatesWhatItAppendsTo(t *testing.T) {
	got := exchange(t, serve(t, new(Server)), lines("ms a 2 s|ab|ms a 1 MA s|c|ms b 1 MP N600 F7 c|x|ms b 1 MP N9 s|y|mg b v f t|"))
	assert.Regexp(t, lines(`^HD s2|HD s3|HD c[1-9]|HD s2|VA 2 f7 t600|yx|$`), got)
}

// The race on describeOutcome.
func TestAStoreIsNeverGivenTheTokenOfALaterWrite(t *testing.T) {
	for request, lookAgain := range map[string]int{"ms a 1 MR c|6|": 2, "ms a 1 MA c|6|": 3, "ma a c|": 2} {
		b, calls := newMapBackend(), 0
		b.items["a"], b.lastID = itemOf("a", "5"), 1
		b.before = func(string) error {
			if calls++; calls == lookAgain {
				later := b.items["a"]
				later.Value, later.CasID = append([]byte("1"), later.Value...), 99
				b.items["a"] = later
			}
			return nil
		}
		assert.Equal(t, lines("HD c1|EX|"), exchange(t, serve(t, &Server{Backend: b}), lines(request+"ms a 1 C1|7|")), request)
	}
}

// The race on changeOrCreate.
func TestACounterThatAnotherCreatesFirstIsIncremented(t *testing.T) {
	b, calls := newMapBackend(), 0
	b.before = func(string) error {
		if calls++; calls == 2 {
			b.change(&Call{Verb: Set, Item: itemOf("a", "10")}, itemOf("a", ""))
		}
		return nil
	}
	assert.Equal(t, lines("VA 2|11|"), exchange(t, serve(t, &Server{Backend: b}), lines("ma a N0 J10 v|")))
}

func TestATimeThatIsNotKnownIsAnError(t *testing.T) {
	b := newMapBackend()
	item := itemOf("a", "v")
	item.Expiration = -1
	b.items["a"] = item
	assert.Equal(t, lines(string(errNoExpiry)+"|HD|"), exchange(t, serve(t, &Server{Backend: b}), lines("mg a t|mg a|")))
}

func TestATouchThatFailsIsAnErrorExceptInGat(t *testing.T) {
	b := newMapBackend()
	b.items["a"] = itemOf("a", "v")
	addr := serve(t, &Server{Backend: noTouches{b}})
	assert.Equal(t, lines("SERVER_ERROR down|SERVER_ERROR down|VALUE a 0 1|v|END|"), exchange(t, addr, lines("mg a v T9|mg a T9|gat 9 a|")))
	assert.Equal(t, []uint16{statusFailed, 0}, statuses(t, addr, packet(opTouch, "\x00\x00\x00\x09", "a", ""), packet(opGAT, "\x00\x00\x00\x09", "a", "")))
}

type noTouches struct{ *mapBackend }

func (b noTouches) Do(call *Call, room tier.Room) {
	if call.Err = errors.New("down"); call.Verb != Touch {
		b.mapBackend.Do(call, room)
	}
}
