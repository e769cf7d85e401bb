package testcluster

import (
	"context"
	"net"
	"sync/atomic"
)

// A DialFunc opens a connection, as [net.Dialer.DialContext] does.
type DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// CountBytes returns a dial that adds all traffic with one address to total.
func CountBytes(dial DialFunc, addr string, total *atomic.Int64) DialFunc {
	return func(ctx context.Context, network, to string) (net.Conn, error) {
		conn, err := dial(ctx, network, to)
		if err == nil && to == addr {
			conn = countedConn{conn, total}
		}
		return conn, err
	}
}

type countedConn struct {
	net.Conn
	bytes *atomic.Int64
}

func (c countedConn) Read(p []byte) (int, error)  { return c.count(c.Conn.Read(p)) }
func (c countedConn) Write(p []byte) (int, error) { return c.count(c.Conn.Write(p)) }

func (c countedConn) count(n int, err error) (int, error) {
	c.bytes.Add(int64(n))
	return n, err
}
