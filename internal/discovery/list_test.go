package discovery

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/twinring/twinring/internal/placement"
	"github.com/twinring/twinring/internal/testcluster"
)

func newList(t *testing.T, list string, cfg Config) *List {
	t.Helper()
	entries, err := placement.ParseServers(list)
	require.NoError(t, err)
	if cfg.Resolver == nil {
		cfg.Resolver = testcluster.NewDNS(t).Resolver()
	}
	return New(entries, cfg)
}

func assertServers(t *testing.T, l *List, want string, wantComplete bool) {
	t.Helper()
	wanted, err := placement.ParseServers(want)
	require.NoError(t, err)
	got, complete := l.Servers()
	assert.Equal(t, wanted, append([]placement.Server{}, got...))
	assert.Equal(t, wantComplete, complete)
}

func TestPlainListNeedsNoLookup(t *testing.T) {
	const list = "b:1 n=a:1:2 b:1 /run/m.sock"
	l := newList(t, list, Config{})
	assert.False(t, l.IsDynamic())
	got, _ := l.Servers()
	clear(got) // the caller's copy
	assertServers(t, l, list, true)
	require.NoError(t, l.Refresh(t.Context()))
	assertServers(t, l, list, true)
}

func TestEntriesExpandInPlace(t *testing.T) {
	dns := testcluster.NewDNS(t)
	dns.SetA("a.test", "10.0.0.10", "10.0.0.5", "10.0.0.9", "10.0.0.9", "10.0.0.2")
	dns.SetA("b.test", "10.0.0.9", "10.0.0.1")
	l := newList(t, "10.0.0.5:1 dns+a.test.:1 10.0.0.2:1 dns+b.test.:1 10.0.0.5:1", Config{Resolver: dns.Resolver()})
	assert.True(t, l.IsDynamic())
	assertServers(t, l, "10.0.0.5:1 10.0.0.2:1 10.0.0.5:1", false)
	for range 5 { // the server rotates its records
		require.NoError(t, l.Refresh(t.Context()))
		assertServers(t, l, "10.0.0.5:1 10.0.0.2:1 10.0.0.9:1 10.0.0.10:1 10.0.0.2:1 10.0.0.1:1 10.0.0.5:1", true)
	}
}

func TestEachEntryKeepsItsLastAnswer(t *testing.T) {
	dns := testcluster.NewDNS(t)
	l := newList(t, "dns+a.test.:1 dns+b.test.:1", Config{Resolver: dns.Resolver()})
	dns.SetA("b.test", "10.0.0.2")
	require.ErrorContains(t, l.Refresh(t.Context()), "dns+a.test.:1: ")
	assertServers(t, l, "10.0.0.2:1", false)

	dns.SetA("a.test", "10.0.0.1")
	dns.SetA("b.test")
	assert.Regexp(t, `^dns\+b.test.:1: .*no such host$`, l.Refresh(t.Context()))
	assertServers(t, l, "10.0.0.1:1 10.0.0.2:1", true)

	dns.SetA("a.test", "10.0.0.3")
	dns.SetA("b.test", "10.0.0.2")
	dns.Fail(true)
	assert.Regexp(t, `^dns\+a.test.:1: .*misbehaving; dns\+b.test.:1: `, l.Refresh(t.Context()))
	assertServers(t, l, "10.0.0.1:1 10.0.0.2:1", true)

	dns.Fail(false)
	require.NoError(t, l.Refresh(t.Context()))
	assertServers(t, l, "10.0.0.3:1 10.0.0.2:1", true)
}

func TestLimitCountsTheWholeList(t *testing.T) {
	dns := testcluster.NewDNS(t)
	var ips []string
	for i := range placement.MaxServers {
		ips = append(ips, fmt.Sprintf("10.0.%d.%d", i/256, i%256))
	}
	l := newList(t, "plain dns+a.test.", Config{Resolver: dns.Resolver()})
	dns.SetA("a.test", ips[1:]...)
	require.NoError(t, l.Refresh(t.Context()))
	dns.SetA("a.test", ips...)
	require.ErrorContains(t, l.Refresh(t.Context()), "1025 servers in all; the limit is 1024")
	assertServers(t, l, "plain "+strings.Join(ips[1:], " "), true)
}

func TestCancelEndsEveryKindOfLookup(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	asked := make(chan struct{}, 100)
	silent := func(ctx context.Context, _, _ string) (net.Conn, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		conn, peer := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, peer) }()
		asked <- struct{}{}
		return conn, nil
	}
	l := newList(t, "plain dns+a.test. dnssrv+b.test. dnssrvnoa+c.test. elasticache+d.test.",
		Config{Resolver: &net.Resolver{PreferGo: true, Dial: silent}, Dial: silent})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- l.Refresh(ctx) }()
	for range 4 { // all are asked before any has answered
		receive(t, asked)
	}
	assertServers(t, l, "plain", false)

	ended, end := context.WithCancel(t.Context())
	end()
	require.ErrorIs(t, l.Refresh(ended), context.Canceled)
	assert.Empty(t, asked, "a second Refresh waits for the first")

	cancel()
	var failed refreshError
	require.ErrorAs(t, receive(t, done), &failed)
	require.Len(t, failed, 4)
	for _, err := range failed {
		assert.ErrorIs(t, err, context.Canceled)
	}
}

// receive gives up before the five seconds that a DNS query is given by default.
func receive[T comparable](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(3 * time.Second):
		require.FailNow(t, "timed out")
	}
	return value
}
