package discovery

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/twinring/twinring/internal/testcluster"
)

func TestWhatEachEntryYields(t *testing.T) {
	dns := testcluster.NewDNS(t)
	dns.SetSRV("_mc._tcp.test", "m-10.test:1", "m-9.test:2", "m-11.test:3")
	dns.SetA("m-9.test", "10.0.0.20", "2001:db8::20")
	dns.SetA("m-10.test", "10.0.0.3")
	dns.SetA("m-11.test", "2001:db8::1")
	for list, want := range map[string]string{
		"dns+m-9.test.":                       "10.0.0.20:11211",
		"dns+m-11.test.:7":                    "[2001:db8::1]:7",
		"dns+[2001:db8::5]:7":                 "[2001:db8::5]:7",
		"dnssrv+_mc._tcp.test.":               "10.0.0.3:1 10.0.0.20:2 [2001:db8::1]:3",
		"dnssrv+_mc._tcp.test:7":              "10.0.0.3:7 10.0.0.20:7 [2001:db8::1]:7",
		"dnssrvnoa+_mc._tcp.test":             "m-9.test.:2 m-10.test.:1 m-11.test.:3",
		"dnssrvnoa+_mc._tcp.test.:7":          "m-9.test.:7 m-10.test.:7 m-11.test.:7",
		"M-10.test:1 dnssrvnoa+_mc._tcp.test": "M-10.test:1 m-9.test.:2 m-11.test.:3",
	} {
		t.Run(list, func(t *testing.T) {
			l := newList(t, list, Config{Resolver: dns.Resolver()})
			require.NoError(t, l.Refresh(t.Context()))
			assertServers(t, l, want, true)
		})
	}
}

func TestOneBadTargetFailsTheAnswer(t *testing.T) {
	for target, want := range map[string]string{
		"gone.test:1":  "lookup gone.test.",
		"b.test:0":     "not a valid host and port",
		".:1":          "not a valid host and port",
		"a\x1b.test:1": "invalid names",
	} {
		dns := testcluster.NewDNS(t)
		dns.SetA("a.test", "10.0.0.1")
		dns.SetA("b.test", "10.0.0.2")
		dns.SetSRV("srv.test", "a.test:1")
		l := newList(t, "dnssrv+srv.test.", Config{Resolver: dns.Resolver()})
		require.NoError(t, l.Refresh(t.Context()))
		dns.SetSRV("srv.test", "b.test:1", target)
		require.ErrorContains(t, l.Refresh(t.Context()), want)
		assertServers(t, l, "10.0.0.1:1", true)
	}
}

// noIPv4Queries fails the queries for A records and lets others through.
type noIPv4Queries struct{ net.Conn }

func (c noIPv4Queries) Write(p []byte) (int, error) {
	var query dnsmessage.Message // follows two bytes of length
	if query.Unpack(p[2:]) == nil && query.Questions[0].Type == dnsmessage.TypeA {
		return 0, errors.New("query lost")
	}
	return c.Conn.Write(p)
}

func TestFailedIPv4QueryDoesNotSwitchToIPv6(t *testing.T) {
	dns := testcluster.NewDNS(t)
	dns.SetA("a.test", "10.0.0.1", "2001:db8::1")
	l := newList(t, "dns+a.test.", Config{Resolver: &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dns.Resolver().Dial(ctx, network, addr)
		return noIPv4Queries{conn}, err
	}}})
	require.ErrorContains(t, l.Refresh(t.Context()), "query lost")
	assertServers(t, l, "", false)
}
