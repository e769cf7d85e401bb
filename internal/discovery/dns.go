package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/twinring/twinring/internal/placement"
)

// parallelTargets is how many of an entry's SRV targets are resolved at once. More
// would finish a large pool sooner, but a DNS server may drop part of a burst.
const parallelTargets = 16

// interruptible returns a resolver like r whose queries end when their context is
// cancelled. Go's own waits for the reply or the deadline.
func interruptible(r *net.Resolver) *net.Resolver {
	dial := r.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	return &net.Resolver{PreferGo: r.PreferGo, StrictErrors: r.StrictErrors, Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err == nil {
			// The resolver cancels ctx after each query, which releases this.
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}}
}

// addresses gives a host's IPv4 addresses or, if it has none, its IPv6 ones, so that a
// server with both is one node. It asks for them apart: a joint lookup hides a failed
// IPv4 query behind a good IPv6 one, and every server would seem to have changed.
func addresses(ctx context.Context, r *net.Resolver, host, port string) ([]placement.Server, error) {
	ips, err := r.LookupNetIP(ctx, "ip4", host)
	if hasNoAddress(err) {
		ips, err = r.LookupNetIP(ctx, "ip6", host)
	}
	if err != nil {
		return nil, err
	}
	servers := make([]placement.Server, len(ips))
	for i, ip := range ips {
		if servers[i], err = server(ip.Unmap().String(), port); err != nil {
			return nil, err
		}
	}
	return servers, nil
}

// hasNoAddress tells a lookup that found nothing from one that failed. An AddrError
// means that a literal or the hosts file gave only the other family.
func hasNoAddress(err error) bool {
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok {
		return dnsErr.IsNotFound
	}
	_, ok := errors.AsType[*net.AddrError](err)
	return ok
}

// targets gives the hosts in a name's SRV records. A port, if given, overrides theirs.
// Each keeps its final dot, as in dskit, so that no search domain is tried on it.
func targets(ctx context.Context, r *net.Resolver, name, port string) ([]placement.Server, error) {
	_, records, err := r.LookupSRV(ctx, "", "", name)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	if len(records) > placement.MaxServers {
		return nil, fmt.Errorf("the answer has %d SRV records; the limit is %d", len(records), placement.MaxServers)
	}
	servers := make([]placement.Server, len(records))
	for i, record := range records {
		if servers[i], err = server(record.Target, cmp.Or(port, strconv.Itoa(int(record.Port)))); err != nil {
			return nil, err
		}
	}
	return servers, nil
}

// targetAddresses fails if any target does, since a list without it would move keys.
func targetAddresses(ctx context.Context, r *net.Resolver, name, port string) ([]placement.Server, error) {
	named, err := targets(ctx, r, name, port)
	if err != nil {
		return nil, err
	}
	found := make([][]placement.Server, len(named))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelTargets)
	for i, target := range named {
		group.Go(func() error {
			host, port, err := net.SplitHostPort(target.Addr)
			if err == nil {
				found[i], err = addresses(ctx, r, host, port)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(found...), nil
}
