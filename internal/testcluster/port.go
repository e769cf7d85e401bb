package testcluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"syscall"
)

// A killed server's port has to stay free until it restarts, and two kinds of
// taker could get there first:
//
//   - The kernel hands ports to outgoing connections and to listeners on port 0.
//     So ours lie below its range, which by default starts at 32768 on Linux and
//     49152 on macOS.
//   - Other clusters, in any process, pick from the same range. So each first
//     binds the UDP port of the same number: a lock that needs no files, does not
//     hinder TCP, and is released however its holder dies.
const (
	firstPort = 12000
	portCount = 18000
)

const loopback = "127.0.0.1"

// reservePort picks a free port on ip and keeps it until the scope closes.
func reservePort(sc *scope, ip string) (netip.AddrPort, error) {
	addr, err := netip.ParseAddr(ip)
	if err != nil {
		return netip.AddrPort{}, err
	}
	for range 100 {
		candidate := netip.AddrPortFrom(addr, uint16(firstPort+rand.IntN(portCount)))
		if err = reserve(sc, candidate); err == nil {
			return candidate, nil
		}
	}
	return netip.AddrPort{}, fmt.Errorf("find a free port: %w", err)
}

func reserve(sc *scope, at netip.AddrPort) error {
	if !at.Addr().Is4() || !at.Addr().IsLoopback() {
		return fmt.Errorf("%s is not an IPv4 loopback address", at.Addr())
	}
	lock, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(at))
	if errors.Is(err, syscall.EADDRNOTAVAIL) {
		return fmt.Errorf("the loopback address %s is %w", at.Addr(), ErrNotInstalled)
	}
	if err != nil {
		return err
	}
	if err := tryBind(at); err != nil {
		_ = lock.Close()
		return fmt.Errorf("bind %s: %w", at, err)
	}
	return sc.onClose(lock.Close)
}

// tryBind fails if some other program listens on the port. It does not listen
// itself: a child being forked would hold the socket, and so the port, for a
// moment after we had closed it.
func tryBind(at netip.AddrPort) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	defer func() { _ = syscall.Close(fd) }()
	if err := syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
		return err
	}
	return syscall.Bind(fd, &syscall.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())})
}
