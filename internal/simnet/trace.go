package simnet

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// An exchange is one command that a server ran.
type exchange struct {
	at, sent       time.Duration
	conn           *conn
	request, reply []byte
}

// StopTracing is for a network that may run for any length of time.
func (n *Network) StopTracing() { n.locked(func() { n.untraced, n.trace = true, nil }) }

// record keeps the request itself, which nothing changes, and the start of the reply.
func (n *Network) record(c *conn, request, reply []byte) {
	const maxReply = 512
	if n.untraced {
		return
	}
	n.trace = append(n.trace, exchange{at: n.Now(), sent: c.sent, conn: c, request: request, reply: bytes.Clone(reply[:min(len(reply), maxReply)])})
}

// Trace lists the commands that contain any of the texts, on every link, in the
// order in which the servers ran them.
func (n *Network) Trace(texts ...string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	var b strings.Builder
	for _, e := range n.trace {
		for _, text := range texts {
			if bytes.Contains(e.request, []byte(text)) {
				fmt.Fprintf(&b, "%9.4f %9.4f %s/%-2d > %-8s %s => %s\n",
					e.sent.Seconds(), e.at.Seconds(), e.conn.process.name, e.conn.id, e.conn.link.host.name, summarize(e.request), summarize(e.reply))
				break
			}
		}
	}
	return b.String()
}

// summarize puts a message on one line, without RESP's lengths. Of a script or a
// Redis record it keeps the end, which is what tells them apart.
func summarize(message []byte) string {
	const maxPart, maxLine = 64, 300
	var parts []string
	for part := range bytes.SplitSeq(message, []byte("\r\n")) {
		if len(part) == 0 || len(part) > 1 && (part[0] == '$' || part[0] == '*') && unicode.IsDigit(rune(part[1])) {
			continue
		}
		part = part[bytes.LastIndex(part, []byte("}:"))+1:] // a Redis key's hash tag says nothing
		binary := bytes.ContainsFunc(part, func(r rune) bool { return !unicode.IsPrint(r) })
		switch {
		case binary:
			part = append([]byte("..."), part[max(len(part)-10, 0):]...)
		case len(part) > maxPart:
			part = append(part[:maxPart:maxPart], "..."...)
		}
		parts = append(parts, strings.Trim(strconv.QuoteToASCII(string(part)), `"`))
	}
	line := strings.Join(parts, " ")
	return line[:min(len(line), maxLine)]
}
