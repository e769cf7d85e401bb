package protocol

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDifferentKeysRunTogetherAndAreAnsweredInOrder(t *testing.T) {
	const keys = 20
	b, waiting := newMapBackend(), new(sync.WaitGroup)
	var request, want strings.Builder
	for i := range keys {
		b.items[fmt.Sprint(i)] = itemOf("", fmt.Sprint(100*i))
		fmt.Fprintf(&request, "incr %d 1\r\nincr %d 1\r\n", i, i)
		fmt.Fprintf(&want, "%d\r\n%d\r\n", 100*i+1, 100*i+2)
	}
	waiting.Add(keys)
	var seen sync.Map
	b.before = func(key string) error { // no key's first call ends until every key's has begun
		if _, again := seen.LoadOrStore(key, true); !again {
			waiting.Done()
			waiting.Wait()
		}
		return nil
	}
	assert.Equal(t, want.String(), exchange(t, serve(t, &Server{Backend: b}), request.String()))
}

func TestAReadSeesItsConnectionsEarlierWritesAndNoLaterOne(t *testing.T) {
	b := newMapBackend()
	var request, want strings.Builder
	for i := range 3000 {
		key, value := fmt.Sprint(i%7), fmt.Sprintf("%04d", i)
		fmt.Fprintf(&request, "set %s 0 0 3 noreply|old|set %s 0 0 4 noreply|%s|get %s %s|", key, key, value, key, key)
		want.WriteString(strings.Repeat("VALUE "+key+" 0 4|"+value+"|", 2) + "END|")
		if i%500 == 0 {
			request.WriteString("flush_all noreply|get 0 1 2 3 4 5 6|")
			want.WriteString("END|")
		}
	}
	assert.Equal(t, lines(want.String()), exchange(t, serve(t, &Server{Backend: b}), lines(request.String())))
}

func TestSetsThatAreOverwrittenShareAFailureButNotARefusal(t *testing.T) {
	for err, want := range map[error]string{
		errors.New("down"): "SERVER_ERROR down|SERVER_ERROR down|",
		ErrNoRoom:          "STORED|" + string(ErrNoRoom) + "|",
	} {
		assert.Equal(t, lines(want), exchange(t, serve(t, &Server{Backend: failingOn("a", err)}), lines("set a 0 0 1|1|set a 0 0 1|2|")))
	}
}

func TestCommandsThatArrivedBeforeAHangUpStillRun(t *testing.T) {
	const sets = 600 // more than one read takes, and few enough to arrive while the server is not reading
	b, entered, release := blocking()
	s := &Server{Backend: b}
	conn := send(t, serve(t, s), "get slow\r\n")
	<-entered
	var requests strings.Builder
	for i := range sets {
		fmt.Fprintf(&requests, "set %d 0 0 1|v|flush_all 1|get %d|", i, i)
	}
	write(t, conn, lines(requests.String()))
	require.NoError(t, conn.Close())
	close(release)
	require.Eventually(t, func() bool { return openConns(s) == 0 }, patience, time.Millisecond)
	assert.Len(t, b.items, sets)
}
