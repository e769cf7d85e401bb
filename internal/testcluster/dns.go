package testcluster

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// DNS is a name server for one test. It gives a name's records in another order
// each time, as real ones do. Letter case and a final dot in a name do not matter.
type DNS struct {
	t        testing.TB
	listener net.Listener

	mu      sync.Mutex
	records map[dnsQuestion][]dnsmessage.ResourceBody
	failing bool
}

type dnsQuestion struct {
	name string
	kind dnsmessage.Type
}

// NewDNS starts a server that knows no names, and stops it when the test ends.
func NewDNS(t testing.TB) *DNS {
	t.Helper()
	// TCP has room for the records of a large pool, and loses no query under load.
	listener, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
	if err != nil {
		t.Fatalf("starting a DNS server: %v", err)
	}
	d := &DNS{t: t, listener: listener, records: make(map[dnsQuestion][]dnsmessage.ResourceBody)}
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { d.serve(ctx, conn) })
		}
	})
	t.Cleanup(func() {
		stop()
		_ = listener.Close()
		running.Wait()
	})
	return d
}

// Resolver returns a resolver that asks no other server.
func (d *DNS) Resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", d.listener.Addr().String())
	}}
}

// SetA replaces a name's addresses, IPv4 and IPv6 alike. With none, it removes them.
func (d *DNS) SetA(name string, ips ...string) {
	d.t.Helper()
	var v4, v6 []dnsmessage.ResourceBody
	for _, text := range ips {
		switch ip, err := netip.ParseAddr(text); {
		case err != nil:
			d.t.Errorf("an address of %s: %v", name, err)
		case ip.Is4():
			v4 = append(v4, &dnsmessage.AResource{A: ip.As4()})
		default:
			v6 = append(v6, &dnsmessage.AAAAResource{AAAA: ip.As16()})
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.records[newDNSQuestion(name, dnsmessage.TypeA)] = v4
	d.records[newDNSQuestion(name, dnsmessage.TypeAAAA)] = v6
}

// SetSRV replaces a name's SRV records. Each target is host:port.
func (d *DNS) SetSRV(name string, targets ...string) {
	d.t.Helper()
	var records []dnsmessage.ResourceBody
	for _, target := range targets {
		host, portText, _ := net.SplitHostPort(target)
		port, portErr := strconv.ParseUint(portText, 10, 16)
		rooted, nameErr := dnsmessage.NewName(strings.TrimSuffix(host, ".") + ".")
		if portErr != nil || nameErr != nil {
			d.t.Errorf("the target %q of %s is not host:port", target, name)
			continue
		}
		records = append(records, &dnsmessage.SRVResource{Target: rooted, Port: uint16(port)})
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.records[newDNSQuestion(name, dnsmessage.TypeSRV)] = records
}

// Fail turns on or off the answering of every query with SERVFAIL.
func (d *DNS) Fail(failing bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failing = failing
}

func newDNSQuestion(name string, kind dnsmessage.Type) dnsQuestion {
	return dnsQuestion{strings.ToLower(strings.TrimSuffix(name, ".")), kind}
}

// serve answers one query, which is all that Go's resolver sends on a connection.
func (d *DNS) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var size [2]byte
	if _, err := io.ReadFull(conn, size[:]); err != nil {
		return
	}
	packet := make([]byte, binary.BigEndian.Uint16(size[:]))
	var query dnsmessage.Message
	if _, err := io.ReadFull(conn, packet); err != nil || query.Unpack(packet) != nil || len(query.Questions) != 1 {
		return
	}
	packet, err := d.reply(query).Pack()
	if err != nil {
		d.t.Errorf("answering for %s: %v", query.Questions[0].Name, err)
		return
	}
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(packet))), packet...))
}

func (d *DNS) reply(query dnsmessage.Message) *dnsmessage.Message {
	d.mu.Lock()
	defer d.mu.Unlock()
	reply := &dnsmessage.Message{Header: dnsmessage.Header{ID: query.ID, Response: true, Authoritative: true}, Questions: query.Questions}
	if d.failing {
		reply.RCode = dnsmessage.RCodeServerFailure
		return reply
	}
	asked := query.Questions[0]
	question := newDNSQuestion(asked.Name.String(), asked.Type)
	records := d.records[question]
	for _, body := range records {
		reply.Answers = append(reply.Answers, dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: asked.Name, Class: asked.Class}, Body: body})
	}
	if len(records) > 1 {
		d.records[question] = slices.Concat(records[1:], records[:1])
	}
	return reply
}
