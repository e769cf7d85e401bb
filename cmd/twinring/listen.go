package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// listenAddress reads a port, a host:port or a socket's path. It resolves a name
// once, so that the address checked is the address bound.
func listenAddress(flag, text string, allowRemote bool, allowFlag string) (net.Addr, error) {
	text = strings.TrimSpace(text)
	if path, prefixed := strings.CutPrefix(text, "unix:"); path != "" && (prefixed || strings.Contains(path, "/")) {
		return &net.UnixAddr{Net: "unix", Name: strings.TrimPrefix(path, "//")}, nil
	}
	if _, err := strconv.Atoi(text); err == nil {
		text = "127.0.0.1:" + text
	}
	addr, err := net.ResolveTCPAddr("tcp", text)
	switch {
	case text == "":
		return nil, usagef("%s is empty", flag)
	case err != nil:
		return nil, usagef("%s takes a port, a host:port or a socket's path: %w", flag, err)
	case !addr.IP.IsLoopback() && !allowRemote:
		return nil, usagef("%s %s can be reached from other machines, and there is no authentication; use 127.0.0.1:%d, or add %s",
			flag, text, addr.Port, allowFlag)
	}
	return addr, nil
}

func listen(addr net.Addr, mode fs.FileMode) (net.Listener, error) {
	if addr.Network() != "unix" {
		return net.Listen("tcp", addr.String())
	}
	path := addr.String()
	removeDeadSocket(path)
	l, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, mode); err != nil {
		_ = l.Close()
		return nil, err
	}
	return l, nil
}

// removeDeadSocket clears up after a sidecar that was killed. Any other file, or a
// socket in use, is left to fail the bind.
func removeDeadSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path)
	}
}

// isAt reports whether a connection to a node's address would reach a listener at addr.
func isAt(node string, addr net.Addr) bool {
	own, isTCP := addr.(*net.TCPAddr)
	if _, port, _ := net.SplitHostPort(node); !isTCP || port != strconv.Itoa(own.Port) {
		return node == addr.String()
	}
	target, err := net.ResolveTCPAddr("tcp", node)
	return err == nil && (target.IP.Equal(own.IP) || target.IP.IsLoopback() && (own.IP == nil || own.IP.IsUnspecified()))
}

type socketMode fs.FileMode

func (m *socketMode) UnmarshalText(text []byte) error {
	bits, err := strconv.ParseUint(strings.TrimSpace(string(text)), 8, 9)
	if err != nil {
		return fmt.Errorf("%q is not an octal mode such as 660", text)
	}
	*m = socketMode(bits)
	return nil
}
