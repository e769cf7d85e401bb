package sim

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/integration/internal/workload"
	"github.com/twinring/twinring/internal/fake"
	"github.com/twinring/twinring/internal/simnet"
)

const (
	timeout = history.Timeout
	bound   = history.Bound
	// patience bounds every wait. Only something broken comes near it.
	patience = time.Minute

	recordPrefix = "twinring:v:"
	recordHeader = 38
)

// A shape says which servers a pool has.
type shape struct {
	ringSize int
	noRedis  bool
}

// A pool is fake servers and real clients in one synctest bubble.
type pool struct {
	shape
	t       *testing.T
	net     *simnet.Network
	history *history.Recorder

	hosts     map[history.Node]*simnet.Host
	memcached map[history.Node]*fake.Memcached
	redis     *fake.Redis
	byAddr    map[string]history.Node
	mover     *mover // nil unless its lists are shared

	seats      []*seat
	lastClient atomic.Int64
}

// newPool must be called in a bubble. Its clients are to be closed before it is.
func newPool(t *testing.T, seed uint64, s shape, scripts *fake.Scripts) *pool {
	p := &pool{
		shape: s, t: t, net: simnet.New(seed), history: history.NewRecorder(s.ringSize),
		byAddr: make(map[string]history.Node), hosts: make(map[history.Node]*simnet.Host), memcached: make(map[history.Node]*fake.Memcached), redis: fake.NewRedisWith(scripts),
	}
	t.Cleanup(p.net.Close)
	for _, n := range slices.Concat(p.ring(history.Master0), p.ring(history.Backup0)) {
		p.addHost(n, p.newMemcached(n))
	}
	if s.noRedis {
		always := history.Span{From: -history.Forever, To: history.Forever}
		p.history.Note(history.Fault{Kind: history.Absent, Node: history.Redis, Seat: history.EverySeat, When: always, Sure: always})
	} else {
		p.addHost(history.Redis, p.redis)
	}
	return p
}

func (p *pool) newMemcached(n history.Node) *fake.Memcached {
	p.memcached[n] = fake.NewMemcached()
	return p.memcached[n]
}

func (p *pool) addHost(n history.Node, server simnet.Server) {
	p.hosts[n] = p.net.AddHost(n.String(), fmt.Sprintf("127.0.0.1:%d", 1000+n), server)
	p.byAddr[p.hosts[n].Addr()] = n
}

func (p *pool) config(dial func(ctx context.Context, network, addr string) (net.Conn, error)) client.Config {
	cfg := client.Config{Master: p.addrs(p.ring(history.Master0)), Backup: p.addrs(p.ring(history.Backup0)), Timeout: timeout, Dial: dial}
	if !p.noRedis {
		cfg.RedisURL = p.hosts[history.Redis].Addr()
	}
	return cfg
}

// askRedis returns Redis's reply to a command, without the network.
func (p *pool) askRedis(words ...string) string {
	_, reply, _ := p.redis.Connect().Step([]byte(strings.Join(words, " ")+"\r\n"), nil)
	return string(reply)
}

// kill ends a server for good.
func (p *pool) kill(n history.Node) {
	p.hosts[n].Kill()
	dead := history.Span{From: p.net.Now(), To: history.Forever}
	p.history.Note(history.Fault{Kind: history.Kill, Node: n, Seat: history.EverySeat, When: dead, Sure: dead})
}

func (s shape) ring(first history.Node) []history.Node {
	return []history.Node{first, first + 1}[:s.ringSize]
}

func (s shape) nodes() []history.Node {
	nodes := slices.Concat(s.ring(history.Master0), s.ring(history.Backup0))
	if !s.noRedis {
		nodes = append(nodes, history.Redis)
	}
	return nodes
}

func (p *pool) addrs(nodes []history.Node) (addrs []string) {
	for _, n := range nodes {
		addrs = append(addrs, p.hosts[n].Addr())
	}
	return addrs
}

// held returns what each of key's tiers holds, without the network. A lease counts as nothing.
func (p *pool) held(key string) (values [3]string) {
	const markerFlags = 0x5009
	homes := history.HomesOf(key, p.ringSize)
	if p.mover != nil {
		_, reading, _ := p.mover.state()
		homes[p.mover.from[0]/history.Backup0] = history.HomeIn(reading, key)
	}
	for i, n := range homes[:2] {
		if value, flags, _ := p.memcached[n].Peek(key); flags != markerFlags {
			values[i] = string(value)
		}
	}
	if record, found := p.redis.Peek(recordPrefix + key); found {
		values[2] = string(record[recordHeader:])
	}
	return values
}

// A seat is a machine, whose links outlast the clients that run on it.
type seat struct {
	pool    *pool
	number  int
	machine *simnet.Machine
	current atomic.Pointer[process]
	// replacing is held while one client follows another.
	replacing chan struct{}
}

func (p *pool) addSeat() *seat {
	p.seats = append(p.seats, &seat{pool: p, number: len(p.seats), machine: p.net.AddMachine(), replacing: make(chan struct{}, 1)})
	return p.seats[len(p.seats)-1]
}

func (s *seat) link(n history.Node) *simnet.Link { return s.machine.Link(s.pool.hosts[n]) }

func (s *seat) client() *process { return s.current.Load() }

// A process is one client.
type process struct {
	*workload.Caller
	*simnet.Process
	*seat
	life history.Life

	leaving, dead atomic.Bool
	resumes       atomic.Int64 // when its last pause ends
}

func (s *seat) start(options ...func(*client.Config)) *process {
	p, seat := s.pool, s.number
	id := int(p.lastClient.Add(1))
	c := &process{Process: s.machine.Start(fmt.Sprint("client", id)), seat: s}
	c.life = history.Life{Seat: seat, Span: history.Span{From: p.net.Now(), To: history.Forever}}
	p.history.SetLife(id, c.life)
	c.OnTimeout = func(h *simnet.Host) {
		for n, host := range p.hosts {
			if now := p.net.Now(); host == h {
				p.history.Note(history.Fault{Kind: history.Silence, Node: n, Seat: seat, When: history.Span{From: now - timeout, To: now}})
			}
		}
	}
	cfg := p.config(c.Dial)
	cfg.Logger = workload.NewLogger(seat, p.byAddr, p.net.Now, c.noteIfAlive)
	for _, option := range options {
		option(&cfg)
	}
	cache, err := client.New(cfg)
	require.NoError(p.t, err)
	c.Caller = &workload.Caller{ID: id, Cache: cache, Now: p.net.Now, Record: func(k history.Call) {
		if !c.dead.Load() {
			p.history.Record(k)
		}
	}}
	s.current.Store(c)
	return c
}

func (c *process) noteIfAlive(f history.Fault) {
	if !c.dead.Load() || f.Kind == history.Backlog {
		c.pool.history.Note(f)
	}
}

// crash leaves the client to be closed, which no one else can then notice.
func (c *process) crash() {
	c.dead.Store(true)
	c.Kill()
	c.life.To = c.pool.net.Now()
	c.pool.history.SetLife(c.ID, c.life)
}

// close returns how long Close took.
func (c *process) close() time.Duration {
	began := c.pool.net.Now()
	c.leaving.Store(true)
	_ = c.Cache.Close() // only go-redis's Close can fail, and these connections do not
	if !c.dead.Load() {
		c.life.To, c.life.Closing = c.pool.net.Now(), began
		c.pool.history.SetLife(c.ID, c.life)
	}
	return c.pool.net.Now() - began
}

// calm reports whether the client has nothing left to repair or settle.
func (c *process) calm() bool {
	stats := c.Cache.Stats()
	return stats.Unsettled == 0 && !slices.ContainsFunc(stats.Nodes, func(n client.NodeStatus) bool {
		return n.State != client.Up && n.State != client.Warming
	})
}

func (c *process) isHealing() bool {
	return !c.calm() || slices.ContainsFunc(c.Cache.Stats().Nodes, func(n client.NodeStatus) bool { return n.State != client.Up })
}

// awaitCalm reports whether the clients all became calm.
func awaitCalm(clients ...*process) bool {
	for end := time.Now().Add(patience); time.Now().Before(end); time.Sleep(timeout) {
		if !slices.ContainsFunc(clients, func(c *process) bool { return !c.calm() }) {
			return true
		}
	}
	return false
}

func together(n int, work func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { work(i) })
	}
	all.Wait()
}
