//go:build linux && (amd64 || arm64)

package rawconn

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// flood is more than the socket buffers hold.
const flood = 32 << 20

func connect(t *testing.T, network string) (near, far net.Conn) {
	addr := "127.0.0.1:0"
	if network == "unix" {
		addr = filepath.Join(t.TempDir(), "s")
	}
	l, err := net.Listen(network, addr)
	require.NoError(t, err)
	defer l.Close()
	near, err = net.Dial(network, l.Addr().String())
	require.NoError(t, err)
	far, err = l.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

func TestBytesArriveWholeAndThenEnd(t *testing.T) {
	sent := make([]byte, flood)
	_, _ = rand.Read(sent)
	for _, network := range []string{"tcp", "unix"} {
		near, far := connect(t, network)
		require.IsType(t, &socket{}, Wrap(near))
		written := make(chan int, 1)
		go func() {
			n, _ := Wrap(near).Write(sent)
			_ = near.Close()
			written <- n
		}()
		got, err := io.ReadAll(Wrap(far))
		require.NoError(t, err)
		assert.True(t, bytes.Equal(sent, got), network)
		assert.Equal(t, flood, <-written)
	}
}

func TestErrorsAreThoseOfNet(t *testing.T) {
	read := func(c net.Conn) error { _, err := c.Read(make([]byte, 1)); return err }
	reset := func(c net.Conn) {
		_ = c.(*net.TCPConn).SetLinger(0) //nolint:errcheck // it is one
		_ = c.Close()
	}
	for name, test := range map[string]struct {
		want    error
		provoke func(near, far net.Conn) error
	}{
		"read deadline": {os.ErrDeadlineExceeded, func(near, _ net.Conn) error {
			_ = near.SetDeadline(time.Now().Add(10 * time.Millisecond))
			return read(near)
		}},
		"write deadline": {os.ErrDeadlineExceeded, func(near, _ net.Conn) error {
			_ = near.SetDeadline(time.Now().Add(10 * time.Millisecond))
			_, err := near.Write(make([]byte, flood))
			return err
		}},
		"closed while waiting": {net.ErrClosed, func(near, _ net.Conn) error {
			time.AfterFunc(10*time.Millisecond, func() { _ = near.Close() })
			return read(near)
		}},
		"reset": {syscall.ECONNRESET, func(near, far net.Conn) error { reset(far); return read(near) }},
		"write after a reset": {syscall.EPIPE, func(near, far net.Conn) error {
			reset(far)
			_ = read(near)
			_, err := near.Write([]byte("x"))
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			describe := func(wrap func(net.Conn) net.Conn) string {
				near, far := connect(t, "tcp")
				err := test.provoke(wrap(near), far)
				require.ErrorIs(t, err, test.want)
				netErr, ok := errors.AsType[net.Error](err)
				require.True(t, ok)
				assert.Equal(t, test.want == os.ErrDeadlineExceeded, netErr.Timeout())
				return strings.NewReplacer(near.LocalAddr().String(), "near", near.RemoteAddr().String(), "far").Replace(err.Error())
			}
			assert.Equal(t, describe(func(c net.Conn) net.Conn { return c }), describe(Wrap))
		})
	}
}

func TestAWriteThatTimesOutSaysHowFarItGot(t *testing.T) {
	near, far := connect(t, "tcp")
	go func() { // the deadline passes only once the write has begun
		_, _ = far.Read(make([]byte, 1))
		_ = near.SetDeadline(time.Now())
	}()
	n, err := Wrap(near).Write(make([]byte, flood))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, near.Close())
	rest, err := io.Copy(io.Discard, far)
	require.NoError(t, err)
	assert.Equal(t, n, 1+int(rest))
}

func TestAWrapperIsNotBypassed(t *testing.T) {
	near, _ := connect(t, "tcp")
	tcp, _ := near.(*net.TCPConn)
	wrapper := &struct{ *net.TCPConn }{tcp}
	assert.Same(t, wrapper, Wrap(wrapper))
}

func TestABurstLeavesTheRestForRead(t *testing.T) {
	for name, test := range map[string]struct {
		messages []string // each is sent once the one before has been handled
		handled  []string
		rest     string
	}{
		"until told to stop":     {[]string{"a", "b", "stop", "c"}, []string{"a", "b", "stop"}, "c"},
		"until a full buffer":    {[]string{"a", "0123456789"}, []string{"a", "01234567"}, "89"},
		"until the end of input": {[]string{"a"}, []string{"a"}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			near, far := connect(t, "tcp")
			c, handled := Wrap(near), []string(nil)
			sendNext := func() {
				if i := len(handled); i < len(test.messages) {
					_, _ = io.WriteString(far, test.messages[i])
				} else {
					_ = far.Close()
				}
			}
			sendNext()
			c.(Burster).ReadBurst(make([]byte, 8), func(p []byte) bool { //nolint:errcheck // it is one
				handled = append(handled, string(p))
				sendNext()
				return string(p) != "stop"
			})
			_ = far.Close()
			rest, err := io.ReadAll(c)
			require.NoError(t, err)
			assert.Equal(t, test.handled, handled)
			assert.Equal(t, test.rest, string(rest))
		})
	}
}

func TestARoundTripAllocatesNothing(t *testing.T) {
	near, far := connect(t, "tcp")
	near, far = Wrap(near), Wrap(far)
	buf := make([]byte, 8)
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		_, _ = near.Write(buf)
		_, _ = io.ReadFull(far, buf)
	}))
}
