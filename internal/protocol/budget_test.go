package protocol

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/tier"
)

// tightServer has room for a few large values. Its connections are pipes, which hold nothing, on the test's clock.
func tightServer(t *testing.T, b *mapBackend) (s *Server, connect func(request string) net.Conn) {
	s = &Server{Backend: b, MaxMemory: 24 << 20, MaxConns: 64, StallTimeout: time.Minute}
	s.once.Do(s.init)
	var conns []net.Conn
	t.Cleanup(func() {
		for _, conn := range conns {
			_ = conn.Close()
		}
		s.handlers.Wait()
		assert.Zero(t, s.budget.used(), "memory was not given back")
	})
	return s, func(request string) net.Conn {
		client, server := net.Pipe()
		conns = append(conns, client)
		s.admit(server)
		go func() { _, _ = io.WriteString(client, request) }()
		return client
	}
}

func bigReply() string {
	return "VALUE big 0 1048576\r\n" + string(make([]byte, 1<<20)) + "\r\nEND\r\n"
}

func TestClientsThatStallStayWithinTheBudgetAndDelayNoOther(t *testing.T) {
	for name, request := range map[string]string{
		"pipelined reads": strings.Repeat("get big\r\n", 100),
		"one read":        "get big\r\n",
		"touches":         "gat 0" + strings.Repeat(" big", 50) + "\r\n",
		"half a value":    "set a 0 0 1000000\r\nx",
		"half a line":     "get" + strings.Repeat(" big", 60_000),
		"a long line":     "get" + strings.Repeat(" big", 60_000) + "\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, connect := tightServer(t, withBigValue())
				const rounds = 3
				for range s.MaxConns - 2*rounds { // each round makes two more, which must fit even if nobody has been dropped yet
					connect(request)
				}
				for range rounds {
					synctest.Wait()
					assert.Less(t, s.budget.used(), s.MaxMemory*2/5)
					began := time.Now()
					expect(t, connect(storeRequest("set", "a", 8000)+"get b c d e f g h a\r\ngat 0 a\r\n"),
						"STORED\r\n"+strings.Repeat("VALUE a 0 8000\r\n"+strings.Repeat("v", 8000)+"\r\nEND\r\n", 2))
					assert.Zero(t, time.Since(began), "a small value")
					expect(t, connect("get big\r\n"), bigReply())
					assert.Less(t, time.Since(began), time.Second, "a large value")
					time.Sleep(3 * tick)
				}
				time.Sleep(time.Second)
				assert.Positive(t, s.dropped.Load())
			})
		})
	}
}

func TestAClientThatHasBeenReadingGoesBeforeAllWhoCameAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, connect := tightServer(t, withBigValue())
		conn := connect("get big\r\n")
		expect(t, conn, bigReply())
		for i := range 60 {
			connect("get big\r\n")
			if synctest.Wait(); i == 30 {
				write(t, conn, "get big\r\n")
			}
		}
		began := time.Now()
		expect(t, conn, bigReply())
		assert.Less(t, time.Since(began), time.Second)
	})
}

func TestAClientThatPausesIsKeptWhileMemoryIsPlenty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, connect := tightServer(t, withBigValue())
		conn := connect(strings.Repeat("get big\r\n", 2))
		time.Sleep(s.StallTimeout - time.Second)
		expect(t, conn, strings.Repeat(bigReply(), 2))
		time.Sleep(3 * tick)
		assert.Zero(t, s.budget.used(), "an idle connection holds nothing")
	})
}

func TestClientsThatReadShareATightBudgetAndNoneIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, connect := tightServer(t, withBigValue())
		var readers sync.WaitGroup
		for range 20 {
			conn := connect(storeRequest("set", "a", 1<<20) + strings.Repeat("get big\r\n", 3) + "get" + strings.Repeat(" none", 5000) + "\r\nquit\r\n")
			readers.Go(func() {
				size := 0
				for buf := make([]byte, 64<<10); ; time.Sleep(tick / 2) {
					n, err := conn.Read(buf)
					if size += n; err != nil {
						break
					}
				}
				assert.Equal(t, len("STORED\r\nEND\r\n")+3*len(bigReply()), size)
			})
		}
		readers.Wait()
		assert.Zero(t, s.dropped.Load())
	})
}

func TestAReadThatWaitsForMemoryComesBeforeItsKeysNextWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, connect := tightServer(t, withBigValue())
		conn := connect(strings.Repeat("get big\r\n", 12) + "delete big\r\nget big\r\n")
		expect(t, conn, strings.Repeat(bigReply(), 12)+"DELETED\r\nEND\r\n")
	})
}

func TestAWaitForMemoryEndsWithTheServer(t *testing.T) {
	q, stop := &quota{size: 10}, make(chan struct{})
	require.True(t, q.await(25, unknown, stop), "more than there is, while none is in use")
	close(stop)
	assert.False(t, q.await(1, unknown, stop))
	assert.False(t, q.hasWaiters())
}

// countsValues adds up the large values that it gives out.
type countsValues struct {
	*mapBackend
	given *atomic.Int64
}

func (b countsValues) Do(call *Call, room tier.Room) {
	if b.mapBackend.Do(call, room); call.Verb != Touch {
		b.given.Add(int64(len(call.Value)))
	}
}

func TestTouchesTakeNoValueThatNobodyWillGet(t *testing.T) {
	b := countsValues{newMapBackend(), new(atomic.Int64)}
	var keys, touches string
	for i := range 50 {
		key := fmt.Sprint(i)
		b.items[key], keys, touches = itemOf(key, string(make([]byte, 1<<20))), keys+" "+key, touches+packet(opTouch, "\x00\x00\x00\x00", key, "")
	}
	s := &Server{Backend: b}
	assert.Len(t, statuses(t, serve(t, s), touches), 50)
	assert.Zero(t, b.given.Load())

	client, server := net.Pipe()
	s.admit(server)
	write(t, client, "gat 9"+keys+"\r\n")
	require.NoError(t, client.Close())
	require.Eventually(t, func() bool { return openConns(s) == 0 }, patience, time.Millisecond)
	assert.Less(t, b.given.Load(), int64(2*maxAhead))
	assert.EqualValues(t, 9, b.items["49"].Expiration)
}

// refusesOnce withholds the first value, and then has another client write.
type refusesOnce struct{ *mapBackend }

func (b refusesOnce) GetAll(calls []*Call, _ tier.Room) {
	b.Do(calls[0], tier.NoRoom)
	b.mapBackend.GetAll(calls[1:], nil)
	b.Do(&Call{Verb: Set, Item: itemOf("big", "new")}, nil)
}

// The race on withholdRepeats.
func TestTwoReadsOfAKeyNeverGoBackwards(t *testing.T) {
	got := exchange(t, serve(t, &Server{Backend: refusesOnce{withBigValue()}}), lines("mg big s|mg big s|"))
	assert.Equal(t, lines("HD s3|HD s3|"), got)
}
