package fake_test

import (
	"bytes"
	"math/rand/v2"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/fake"
	"github.com/twinring/twinring/internal/testcluster"
)

type server interface {
	Connect() fake.Session
	Restart()
}

// A pair is a fake and a real server, which are sent the same bytes.
type pair struct {
	t    *testing.T
	fake server
	real *testcluster.Server
	// The reply to fence marks the end of a request's own, however many those are.
	fence, fenceReply string
	normalise         func(request, reply string) string

	session fake.Session
	conn    net.Conn
}

func (p *pair) connect() *pair {
	conn, err := net.Dial("tcp", p.real.Addr())
	require.NoError(p.t, err)
	p.t.Cleanup(func() { _ = conn.Close() })
	p.conn, p.session = conn, p.fake.Connect()
	return p
}

func (p *pair) restart() {
	require.NoError(p.t, p.real.Restart())
	p.fake.Restart()
	p.connect()
}

func (p *pair) askFake(request string) string { return send(p.t, p.session, request) }

func (p *pair) askReal(request string) string {
	p.t.Helper()
	return strings.TrimSuffix(p.exchange(request+p.fence, p.fenceReply), p.fenceReply)
}

// exchange reads the real server's reply up to its ending.
func (p *pair) exchange(request, ending string) string {
	p.t.Helper()
	require.NoError(p.t, p.conn.SetDeadline(time.Now().Add(10*time.Second)))
	_, err := p.conn.Write([]byte(request))
	require.NoError(p.t, err)
	var reply []byte
	for buf := make([]byte, 4096); !bytes.HasSuffix(reply, []byte(ending)); {
		n, err := p.conn.Read(buf)
		require.NoError(p.t, err, "%.200q got only %.200q", request, reply)
		reply = append(reply, buf[:n]...)
	}
	return string(reply)
}

// agree checks that both servers give the same reply.
func (p *pair) agree(request string) bool {
	p.t.Helper()
	want, got := p.normalise(request, p.askReal(request)), p.normalise(request, p.askFake(request))
	return want == got || assert.Failf(p.t, "replies differ", "sent %.300q\nreal %.300q\nfake %.300q", request, want, got)
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// expand replaces each word of template that has choices with one of them.
func expand(rng *rand.Rand, template string, choices map[string][]string) []string {
	var words []string
	for word := range strings.FieldsSeq(template) {
		if from, ok := choices[word]; ok {
			word = pick(rng, from...)
		}
		words = append(words, strings.Fields(word)...)
	}
	return words
}
