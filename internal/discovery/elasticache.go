package discovery

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/twinring/twinring/internal/placement"
)

// maxConfigSize has room for the longest list, with the longest name and address for each node.
const maxConfigSize = 320 * placement.MaxServers

// askEndpoint gets the nodes from a configuration endpoint of ElastiCache or Memorystore.
func askEndpoint(ctx context.Context, cfg Config, addr string) (answer, error) {
	raw, err := cfg.Dial(ctx, "tcp", addr)
	if err != nil {
		return answer{}, err
	}
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()

	conn, err := secure(raw, cfg, addr)
	if err == nil {
		_, err = io.WriteString(conn, "config get cluster\r\n")
	}
	var config string
	if err == nil {
		config, err = readConfig(bufio.NewReader(conn))
	}
	if err != nil {
		// If ctx has ended, err only says that the connection was closed.
		return answer{}, cmp.Or(ctx.Err(), err)
	}
	return parseConfig(config)
}

func secure(raw net.Conn, cfg Config, addr string) (net.Conn, error) {
	if cfg.TLS == nil {
		return raw, nil
	}
	settings := cfg.TLS.Clone()
	if cfg.RenewTLS != nil {
		cfg.RenewTLS(settings)
	}
	if settings.ServerName == "" {
		settings.ServerName, _, _ = net.SplitHostPort(addr)
	}
	conn := tls.Client(raw, settings)
	if err := conn.Handshake(); err != nil {
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return conn, nil
}

// readConfig returns the data of "CONFIG cluster <flags> <size>\r\n<data>\r\nEND\r\n".
func readConfig(r *bufio.Reader) (string, error) {
	const end = "\r\nEND\r\n"
	line, err := r.ReadSlice('\n')
	if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
		return "", fmt.Errorf("no reply to config get cluster: %w", err)
	}
	header := strings.TrimSpace(string(line))
	words := strings.Fields(header)
	if len(words) != 4 || words[0] != "CONFIG" || words[1] != "cluster" {
		return "", fmt.Errorf("the reply to config get cluster is %.80q; is this a configuration endpoint?", header)
	}
	size, err := strconv.Atoi(words[3])
	if err != nil || size < 0 || size > maxConfigSize {
		return "", fmt.Errorf("the reply gives its size as %.20q; it must be from 0 to %d bytes", words[3], maxConfigSize)
	}
	data := make([]byte, size+len(end))
	if _, err := io.ReadFull(r, data); err != nil {
		return "", fmt.Errorf("the reply is cut short: %w", err)
	}
	config, ok := strings.CutSuffix(string(data), end)
	if !ok {
		return "", errors.New("the reply does not end where its size says")
	}
	return config, nil
}

// parseConfig reads "<version>\n<host>|<ip>|<port> ...\n".
func parseConfig(config string) (answer, error) {
	first, nodes, _ := strings.Cut(config, "\n")
	version, err := strconv.ParseUint(strings.TrimSpace(first), 10, 64)
	if err != nil {
		return answer{}, fmt.Errorf("the reply's version is %.20q, which is not a number", first)
	}
	found := answer{version: version}
	for node := range strings.FieldsSeq(nodes) {
		parts := strings.Split(node, "|")
		if len(parts) != 3 {
			return answer{}, fmt.Errorf("the answer lists %.80q, which is not host|ip|port", node)
		}
		// The name comes first: TLS needs it, and it stays when a node is replaced.
		s, err := server(cmp.Or(parts[0], parts[1]), parts[2])
		if err != nil {
			return answer{}, err
		}
		found.servers = append(found.servers, s)
	}
	return found, nil
}
