package discovery

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// endpoint is a configuration endpoint that gives the reply it was last set to.
type endpoint struct {
	net.Listener
	reply atomic.Pointer[string]
}

func newEndpoint(t *testing.T, secured *tls.Config) *endpoint {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	if secured != nil {
		listener = tls.NewListener(listener, secured)
	}
	e, done := &endpoint{Listener: listener}, make(chan struct{})
	go func() {
		defer close(done)
		for {
			conn, err := e.Accept()
			if err != nil {
				return
			}
			if line, _ := bufio.NewReader(conn).ReadString('\n'); line == "config get cluster\r\n" {
				_, _ = io.WriteString(conn, *e.reply.Load())
			}
			_ = conn.Close()
		}
	}()
	t.Cleanup(func() {
		_ = e.Close()
		<-done
	})
	return e
}

func (e *endpoint) set(reply string) { e.reply.Store(&reply) }

// dial reaches the endpoint whatever address it is given.
func (e *endpoint) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, e.Addr().String())
}

func configReply(version, nodes string) string {
	data := version + "\n" + nodes + "\n"
	return fmt.Sprintf("CONFIG cluster 0 %d\r\n%s\r\nEND\r\n", len(data), data)
}

func TestEndpointListsNodes(t *testing.T) {
	e := newEndpoint(t, nil)
	l := newList(t, "elasticache+"+e.Addr().String(), Config{Dial: new(net.Dialer).DialContext})
	e.set(configReply("9", "n10.test|10.0.0.1|1 n9.test||2 10.0.0.3|10.0.0.3|3 |2001:db8::4|4"))
	require.NoError(t, l.Refresh(t.Context()))
	assertServers(t, l, "10.0.0.3:3 [2001:db8::4]:4 n9.test:2 n10.test:1", true)

	e.set(configReply("10", "n9.test||2"))
	for range 2 { // the same version again is no error
		require.NoError(t, l.Refresh(t.Context()))
		assertServers(t, l, "n9.test:2", true)
	}
}

func TestBadRepliesKeepTheList(t *testing.T) {
	e := newEndpoint(t, nil)
	l := newList(t, "elasticache+cfg.test", Config{Dial: e.dial})
	e.set(configReply("5", "a||1"))
	require.NoError(t, l.Refresh(t.Context()))

	replies := map[string]string{
		"":                               "no reply",
		"ERROR\r\n":                      `"ERROR"; is this a configuration endpoint?`,
		"\x1b[2J\r\n":                    `"\x1b[2J"`,
		strings.Repeat("x", 10_000):      "is this a configuration endpoint?",
		"CONFIG cluster 0 -1\r\n":        "its size",
		"CONFIG cluster 0 9999999\r\n":   "its size",
		"CONFIG cluster 0 70\r\n6\nb||1": "cut short",
		"CONFIG cluster 0 6\r\n6\nb||1 c||1\n\r\nEND\r\n": "does not end",
		configReply("x", "b||1"):                          "not a number",
		configReply("4", "b||1"):                          "older than version 5",
		configReply("6", ""):                              "no servers",
		configReply("6", "b||1 c|1"):                      "not host|ip|port",
	}
	for _, node := range []string{"||1", "c||", "c||0", "c||1:2", "c,d||1", "n=c||1", "/run/m.sock||1", "dns+c||1", "c\x1b||1", "fe80::1%\x1b||1"} {
		replies[configReply("6", "b||1 "+node)] = "not a valid host and port"
	}
	for reply, want := range replies {
		e.set(reply)
		err := l.Refresh(t.Context())
		require.ErrorContains(t, err, want, "%.80q", reply)
		assert.Regexp(t, `^elasticache\+cfg.test:11211: [ -~]{1,200}$`, err.Error())
		assertServers(t, l, "a:1", true)
	}
}

func TestErrorsHoldNoControlCharacters(t *testing.T) {
	cause := errors.New("valid for a\x1b[2J\nb")
	l := newList(t, "elasticache+cfg.test", Config{Dial: func(context.Context, string, string) (net.Conn, error) { return nil, cause }})
	err := l.Refresh(t.Context())
	require.ErrorIs(t, err, cause)
	assert.EqualError(t, err, "elasticache+cfg.test:11211: valid for a\ufffd[2J\ufffdb")
}

func TestEndpointOverTLS(t *testing.T) {
	web := httptest.NewTLSServer(nil) // only for its certificate, which names example.com
	web.Close()
	roots := x509.NewCertPool()
	roots.AddCert(web.Certificate())
	e := newEndpoint(t, web.TLS)
	e.set(configReply("1", "a||1"))
	cfg := Config{Dial: e.dial, TLS: new(tls.Config), RenewTLS: func(c *tls.Config) { c.RootCAs = roots }}

	l := newList(t, "elasticache+example.com", cfg)
	require.NoError(t, l.Refresh(t.Context()))
	assertServers(t, l, "a:1", true)
	assert.Nil(t, cfg.TLS.RootCAs, "only a clone is changed")

	l = newList(t, "elasticache+other.test", cfg)
	require.ErrorContains(t, l.Refresh(t.Context()), "TLS handshake: ")
	cfg.TLS.ServerName = "example.com"
	require.NoError(t, newList(t, "elasticache+other.test", cfg).Refresh(t.Context()))
}
