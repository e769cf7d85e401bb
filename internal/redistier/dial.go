package redistier

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/twinring/twinring/internal/tier"
)

// keepSpareFor is how long a connection that came too late for its caller waits for the next.
const keepSpareFor = 5 * time.Second

// A dialer lets a slow dial go on after go-redis has given up on it, and hands the connection
// to a later one. Raising go-redis's DialTimeout instead would have it wait as long for a frozen sentinel.
type dialer struct {
	Options
	fromURL  *tls.Config // nil unless the URL asks for TLS
	arrivals sync.Map    // by address, a channel of new connections
	served   sync.Map    // by address
	// lateErrors has, by address, why the last dial failed. If that was slow, its own caller never heard.
	lateErrors sync.Map
}

func (d *dialer) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	stored, _ := d.arrivals.LoadOrStore(addr, make(chan net.Conn))
	arrivals, _ := stored.(chan net.Conn)
	select {
	case conn := <-arrivals:
		return conn, nil
	default:
	}
	failed := make(chan error, 1)
	go func() {
		conn, err := d.connect(network, addr)
		if err != nil {
			d.lateErrors.Store(addr, err)
			failed <- err
			return
		}
		d.lateErrors.Delete(addr)
		select {
		case arrivals <- conn:
			return
		case <-time.After(keepSpareFor):
		case <-d.Lifetime.Done():
		}
		_ = conn.Close()
	}()
	select {
	case conn := <-arrivals:
		return conn, nil
	case err := <-failed:
		return nil, err
	case <-ctx.Done():
		earlier, _ := d.lateErrors.Load(addr)
		if err, ok := earlier.(error); ok {
			return nil, err
		}
		return nil, fmt.Errorf("dial %s: no connection yet: %w", addr, ctx.Err())
	}
}

// connect checks each server's certificate against its own name, where go-redis
// would use the first host's for all.
func (d *dialer) connect(network, addr string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(d.Lifetime, tier.DialPatience*d.Timeout)
	defer cancel()
	conn, err := d.Dial(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	stored, _ := d.served.LoadOrStore(addr, new(tier.Served))
	served, _ := stored.(*tier.Served)
	if conn = newSocket(conn, served); d.fromURL == nil {
		return conn, nil
	}
	cfg := d.fromURL.Clone()
	cfg.ServerName = ""
	if d.TLS != nil {
		cfg = d.TLS.Clone()
		cfg.InsecureSkipVerify = cfg.InsecureSkipVerify || d.fromURL.InsecureSkipVerify
	}
	if d.RenewTLS != nil {
		d.RenewTLS(cfg)
	}
	if cfg.ServerName == "" {
		cfg.ServerName, _, _ = net.SplitHostPort(addr)
	}
	secure := tls.Client(conn, cfg)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return secure, nil
}
