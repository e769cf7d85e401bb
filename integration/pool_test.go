package integration

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

const (
	// bound is the "1 s" of the promises, at this timeout.
	bound = 5 * timeout
	// patience is how long a test waits for what must happen in the end.
	patience = 60 * timeout

	miss = "miss"

	recordPrefix  = "twinring:v:"
	recordHeader  = 38
	journalPrefix = "twinring:j1:{twinring}:"
)

type (
	server = testcluster.Server
	option = func(*client.Config)
)

// A pool is a test's servers. M and B are the first node of each ring.
type pool struct {
	*rig.Rig
	t    *testing.T
	M, B *server
	rdb  *redis.Client
	runs map[*server]string
}

// single starts a parallel test on one node in each tier.
func single(t *testing.T) *pool { return start(t, rig.Single()) }

func start(t *testing.T, opts testcluster.Options) *pool {
	t.Helper()
	t.Parallel()
	return poolOf(t, rig.New(t, opts))
}

// simulated runs a test that needs no real server, on one node in each tier and on virtual time.
func simulated(t *testing.T, test func(t *testing.T, p *pool)) { simulatedWith(t, rig.Single(), test) }

func simulatedWith(t *testing.T, opts testcluster.Options, test func(t *testing.T, p *pool)) {
	t.Helper()
	rig.Simulate(t, opts, func(t *testing.T, r *rig.Rig) { test(t, poolOf(t, r)) })
}

func poolOf(t *testing.T, r *rig.Rig) *pool {
	p := &pool{Rig: r, t: t, M: r.Master[0], runs: make(map[*server]string)}
	if len(p.Backup) > 0 {
		p.B = p.Backup[0]
	}
	if p.Redis != nil {
		p.rdb = p.PlainRedis()
	}
	for _, s := range slices.Concat(p.Master, p.Backup) {
		p.runs[s] = p.run(s)
	}
	return p
}

var cores = make(chan struct{}, 2)

// busy waits for a share of the CPU, for a test that keeps it busy. Many of those
// at once would starve the links, which to a client is a real fault.
func (p *pool) busy() *pool {
	cores <- struct{}{}
	p.t.Cleanup(func() { <-cores })
	return p
}

func withTimeout(options []option) []option {
	return append([]option{func(cfg *client.Config) { cfg.Timeout = timeout }}, options...)
}

func (p *pool) client(options ...option) *caller {
	return &caller{Client: p.Client(withTimeout(options)...), t: p.t}
}

// linked is a client with paths of its own, which can be cut.
func (p *pool) linked(options ...option) *caller {
	c, links := p.LinkedClient(withTimeout(options)...)
	return &caller{Client: c, t: p.t, links: links}
}

// named finds a server by the name that Stats gives it.
func (p *pool) named(name string) *server {
	return map[string]*server{"master-0": p.M, "backup-0": p.B, "redis": p.Redis}[name]
}

func eachTier(t *testing.T, test func(t *testing.T, name string)) {
	t.Parallel()
	for _, name := range []string{"master-0", "backup-0", "redis"} {
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

func (p *pool) kill(servers ...*server)   { p.apply((*server).Kill, servers) }
func (p *pool) freeze(servers ...*server) { p.apply((*server).Freeze, servers) }
func (p *pool) thaw(servers ...*server)   { p.apply((*server).Thaw, servers) }

// killBefore leaves s as the first tier that can answer.
func (p *pool) killBefore(s *server) { p.kill(p.Servers()[:slices.Index(p.Servers(), s)]...) }

func (p *pool) apply(fault func(*server) error, servers []*server) {
	p.t.Helper()
	for _, s := range servers {
		require.NoError(p.t, fault(s))
	}
}

// restart goes on until the new run can be told from the last. In a container the
// pid is always the same, so two starts within a second look alike.
// Call awaitCalm first: a write that is read back meanwhile takes the node out.
func (p *pool) restart(s *server) {
	p.t.Helper()
	require.NoError(p.t, s.Restart())
	if s == p.Redis {
		return
	}
	if run := p.run(s); run != p.runs[s] {
		p.runs[s] = run
		return
	}
	p.restart(s)
}

func (p *pool) run(s *server) string {
	stats := p.stats(s)
	return fmt.Sprint(stats["pid"], stats["time"]-stats["uptime"])
}

// raw sends text straight to a server, and returns all that it answers.
func (p *pool) raw(s *server, request string) string {
	conn, err := p.Dial(p.t.Context(), "tcp", s.Addr())
	if !assert.NoError(p.t, err) {
		return ""
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	end := "version\r\n"
	if s == p.Redis {
		end = "echo \"VERSION \"\r\n"
	}
	_, _ = io.WriteString(conn, request+end)
	var reply strings.Builder
	for lines := bufio.NewReader(conn); ; {
		line, err := lines.ReadString('\n')
		if !assert.NoError(p.t, err) || strings.HasPrefix(line, "VERSION ") {
			return reply.String()
		}
		reply.WriteString(line)
	}
}

func (p *pool) stats(s *server) map[string]int {
	stats := make(map[string]int)
	for line := range strings.Lines(p.raw(s, "stats\r\n")) {
		if fields := strings.Fields(line); len(fields) == 3 {
			stats[fields[1]], _ = strconv.Atoi(fields[2])
		}
	}
	return stats
}

// stored is an item as its server has it. ttl is in seconds, and -1 for never.
type stored struct {
	value      string
	flags, ttl int
}

// inspect reads keys from s without twinring. For Redis it gives the record's life.
func (p *pool) inspect(s *server, keys ...string) []stored {
	items := slices.Repeat([]stored{{value: miss}}, len(keys))
	if s == p.Redis {
		for i, key := range keys {
			if record := p.rdb.Get(p.t.Context(), recordPrefix+key).Val(); len(record) >= recordHeader {
				items[i] = stored{value: record[recordHeader:], ttl: int(p.rdb.TTL(p.t.Context(), recordPrefix+key).Val().Seconds())}
			}
		}
		return items
	}
	rest := p.raw(s, "mg "+strings.Join(keys, " v f t\r\nmg ")+" v f t\r\n")
	for i := range items {
		var line string
		var size int
		line, rest, _ = strings.Cut(rest, "\r\n")
		if _, err := fmt.Sscanf(line, "VA %d f%d t%d", &size, &items[i].flags, &items[i].ttl); err == nil {
			items[i].value, rest = rest[:size], rest[size+2:]
		}
	}
	return items
}

func (p *pool) holds(s *server, key string) string { return p.inspect(s, key)[0].value }

// copies lists what each tier of a pool with one node a ring holds.
func (p *pool) copies(key string) (values []string) {
	for _, s := range p.Servers() {
		values = append(values, p.holds(s, key))
	}
	return values
}

func (p *pool) awaitEverywhere(key, want string) {
	p.t.Helper()
	awaitEqual(p.t, slices.Repeat([]string{want}, len(p.Servers())), func() []string { return p.copies(key) })
}
