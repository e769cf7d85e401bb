package testcluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"testing"
	"time"
)

// ClientAuth says whether TLS servers demand a certificate from clients.
type ClientAuth bool

// The choices of ClientAuth.
const (
	NoClientCert      ClientAuth = false
	RequireClientCert ClientAuth = true
)

// TLSCluster is a Cluster whose servers speak only TLS. Their certificate is
// valid for 127.0.0.1 and localhost, and signed by a CA made for this cluster.
type TLSCluster struct {
	*Cluster

	// PEM files: the CA's certificate, and a client's certificate and key.
	CAFile, CertFile, KeyFile string

	client *tls.Config
}

// ClientConfig returns a new configuration that trusts the CA, presents the
// client's certificate and expects the server to be 127.0.0.1.
func (c *TLSCluster) ClientConfig() *tls.Config { return c.client.Clone() }

// NewTLS is New with TLS on every server.
func NewTLS(t testing.TB, opts Options, auth ClientAuth) *TLSCluster {
	t.Helper()
	return buildLocal(t, func(h *host) (*TLSCluster, error) {
		th, err := newTLSHost(h, auth)
		if err != nil {
			return nil, err
		}
		c, err := h.cluster(opts, th.memcached, th.redis)
		return &TLSCluster{
			Cluster: c,
			CAFile:  th.ca.certFile, CertFile: th.client.certFile, KeyFile: th.client.keyFile,
			client: th.config,
		}, err
	})
}

type tlsHost struct {
	host               *host
	auth               ClientAuth
	ca, server, client *identity
	config             *tls.Config
}

func newTLSHost(h *host, auth ClientAuth) (th *tlsHost, err error) {
	th = &tlsHost{host: h, auth: auth}
	ca := &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	if th.ca, err = issue(h, "testcluster CA", ca, nil); err != nil {
		return nil, err
	}
	server := &x509.Certificate{
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.ParseIP(loopback)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if th.server, err = issue(h, "server", server, th.ca); err != nil {
		return nil, err
	}
	client := &x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	if th.client, err = issue(h, "client", client, th.ca); err != nil {
		return nil, err
	}
	th.config = &tls.Config{
		ServerName:   loopback,
		RootCAs:      x509.NewCertPool(),
		Certificates: []tls.Certificate{{Certificate: [][]byte{th.client.cert.Raw}, PrivateKey: th.client.key}},
	}
	th.config.RootCAs.AddCert(th.ca.cert)
	return th, nil
}

func (th *tlsHost) memcached(args ...string) (*Server, error) {
	options := fmt.Sprintf("ssl_chain_cert=%s,ssl_key=%s,ssl_ca_cert=%s", th.server.certFile, th.server.keyFile, th.ca.certFile)
	if th.auth == RequireClientCert {
		options += ",ssl_verify_mode=2"
	}
	return th.secure(th.host.memcached(append([]string{"-Z", "-o", options}, args...)...))
}

func (th *tlsHost) redis(args ...string) (*Server, error) {
	at, err := reservePort(th.host.scope, loopback)
	if err != nil {
		return nil, err
	}
	demand := "no"
	if th.auth == RequireClientCert {
		demand = "yes"
	}
	return th.secure(th.host.redisAt(at, append([]string{
		"--port", "0",
		"--tls-port", portOf(at),
		"--tls-cert-file", th.server.certFile,
		"--tls-key-file", th.server.keyFile,
		"--tls-ca-cert-file", th.ca.certFile,
		"--tls-auth-clients", demand,
	}, args...)...))
}

func (th *tlsHost) secure(s *Server, err error) (*Server, error) {
	if err == nil {
		s.tls = th.config
	}
	return s, err
}

// An identity is a certificate and its key, in memory and on disk.
type identity struct {
	cert              *x509.Certificate
	key               *ecdsa.PrivateKey
	certFile, keyFile string
}

// issue signs template with issuer's key or, if there is no issuer, its own.
func issue(h *host, name string, template *x509.Certificate, issuer *identity) (*identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if issuer == nil {
		issuer = &identity{cert: template, key: key}
	}
	template.Subject = pkix.Name{CommonName: name}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer.cert, key.Public(), issuer.key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	id := &identity{key: key}
	if id.cert, err = x509.ParseCertificate(certDER); err != nil {
		return nil, err
	}
	if id.certFile, err = h.writeFile(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})); err != nil {
		return nil, err
	}
	id.keyFile, err = h.writeFile(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
	return id, err
}
