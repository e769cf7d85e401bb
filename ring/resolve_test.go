package ring

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
)

// rotatingResolver gives every name the same addresses, each time in another order.
func rotatingResolver(t *testing.T, ips ...string) *net.Resolver {
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	go func() {
		for packet := make([]byte, 1500); ; {
			n, from, err := server.ReadFrom(packet)
			var m dnsmessage.Message
			if err != nil || m.Unpack(packet[:n]) != nil {
				return
			}
			if m.Response, m.Authoritative = true, true; m.Questions[0].Type == dnsmessage.TypeA {
				ips = slices.Concat(ips[1:], ips[:1])
				for _, ip := range ips {
					header := dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET}
					m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: netip.MustParseAddr(ip).As4()}})
				}
			}
			reply, _ := m.Pack()
			_, _ = server.WriteTo(reply, from)
		}
	}()
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "udp", server.LocalAddr().String())
	}}
}

func TestEveryClientTakesTheSameOfANamesAddresses(t *testing.T) {
	lowest, err := net.Listen("tcp", "127.0.0.2:0")
	if err != nil {
		t.Skip("this system has only one loopback address")
	}
	defer lowest.Close()
	_, port, _ := net.SplitHostPort(lowest.Addr().String())
	other, err := net.Listen("tcp", "127.0.0.3:"+port)
	require.NoError(t, err)
	defer other.Close()

	dial := DialInOrder(rotatingResolver(t, "127.0.0.2", "127.0.0.3"))
	for i, want := range []net.Listener{lowest, lowest, lowest, other} {
		if i == 3 {
			require.NoError(t, lowest.Close())
		}
		conn, err := dial(t.Context(), "tcp", "cache.test.:"+port)
		require.NoError(t, err)
		assert.Equal(t, want.Addr().String(), conn.RemoteAddr().String())
		require.NoError(t, conn.Close())
	}
}
