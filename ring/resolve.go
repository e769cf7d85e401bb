package ring

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"

	"github.com/twinring/twinring/internal/tier"
)

// DialInOrder returns a dialer under which a name with several addresses is one node. It takes the
// lowest that does not refuse, whatever order the lookup gave, so that every client reaches the
// same process. An address that is silent is not passed over, since other clients may well reach it.
func DialInOrder(resolver *net.Resolver) func(ctx context.Context, network, addr string) (net.Conn, error) {
	dialer := &net.Dialer{Resolver: resolver}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		host, port, err := net.SplitHostPort(addr)
		if err != nil || host == "" || network == "unix" {
			return dialer.DialContext(ctx, network, addr)
		}
		ips := make([]netip.Addr, 1)
		if ips[0], err = netip.ParseAddr(host); err != nil {
			if ips, err = resolver.LookupNetIP(ctx, "ip", host); err != nil {
				return nil, &net.OpError{Op: "dial", Net: network, Err: err}
			}
		}
		slices.SortFunc(ips, func(a, b netip.Addr) int { return a.Unmap().Compare(b.Unmap()) })
		var first error
		for _, ip := range ips {
			conn, err := dialer.DialContext(ctx, network, net.JoinHostPort(ip.Unmap().String(), port))
			if err == nil || tier.IsTimeout(err) {
				return conn, err
			}
			first = cmp.Or(first, err)
		}
		return nil, first
	}
}
