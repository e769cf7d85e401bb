// Package discovery turns the dns+, dnssrv+, dnssrvnoa+ and elasticache+ entries
// of a server list into plain servers, in an order that every client agrees on.
package discovery

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"

	"github.com/twinring/twinring/internal/placement"
)

// Config says how lookups reach the network.
type Config struct {
	Resolver *net.Resolver // never nil
	// Dial opens a connection to a configuration endpoint; TLS, if not nil, secures it
	// (ServerName defaults to the host).
	Dial     func(ctx context.Context, network, addr string) (net.Conn, error)
	TLS      *tls.Config
	RenewTLS func(*tls.Config) // if not nil, may change a clone of TLS for each connection
}

// A List is a server list with the last good answer for each discovered entry.
// It is safe for concurrent use.
type List struct {
	cfg     Config
	entries []placement.Server
	current atomic.Pointer[expansion]

	// turn lets one Refresh run at a time, so that a slow one cannot put back an old
	// answer. It is a channel so that the wait can end with the context.
	turn    chan struct{}
	answers []answer // one for each entry; guarded by turn
}

type answer struct {
	servers []placement.Server
	version uint64 // only a configuration endpoint gives one
}

type expansion struct {
	servers  []placement.Server
	complete bool
}

// New takes a list from placement.ReadServers. It looks nothing up.
func New(entries []placement.Server, cfg Config) *List {
	cfg.Resolver = interruptible(cfg.Resolver)
	l := &List{cfg: cfg, entries: slices.Clone(entries), turn: make(chan struct{}, 1), answers: make([]answer, len(entries))}
	l.current.Store(l.expand())
	return l
}

// IsDynamic reports whether any entry is discovered.
func (l *List) IsDynamic() bool {
	return slices.ContainsFunc(l.entries, func(s placement.Server) bool { return s.Lookup != "" })
}

// Servers returns a copy of the plain servers now; complete is false while some
// entry has never had an answer. It does not wait for a Refresh.
func (l *List) Servers() (servers []placement.Server, complete bool) {
	now := l.current.Load()
	return slices.Clone(now.servers), now.complete
}

// Refresh looks every discovered entry up concurrently, bounded by ctx. It starts no
// goroutine that outlives it. An entry whose answer fails or is empty keeps its last
// answer, and the error names the entry and the cause. The other entries still change.
func (l *List) Refresh(ctx context.Context) error {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return fmt.Errorf("no lookup was made: %w", ctx.Err())
	}

	answers, errs := make([]answer, len(l.entries)), make([]error, len(l.entries))
	var lookups sync.WaitGroup
	for i, entry := range l.entries {
		if entry.Lookup != "" {
			lookups.Go(func() { answers[i], errs[i] = l.lookUp(ctx, entry) })
		}
	}
	lookups.Wait()

	var failed refreshError
	for i, entry := range l.entries {
		err := errs[i]
		if entry.Lookup != "" && err == nil {
			err = l.accept(i, answers[i])
		}
		if err != nil {
			failed = append(failed, fmt.Errorf("%s: %w", entry, err))
		}
	}
	l.current.Store(l.expand())
	if len(failed) > 0 {
		return failed
	}
	return nil
}

func (l *List) lookUp(ctx context.Context, entry placement.Server) (answer, error) {
	host, port, err := net.SplitHostPort(entry.Addr)
	if err != nil { // an SRV name with no port
		host = entry.Addr
	}
	var found answer
	switch entry.Lookup {
	case placement.LookupDNS:
		found.servers, err = addresses(ctx, l.cfg.Resolver, host, port)
	case placement.LookupSRV:
		found.servers, err = targetAddresses(ctx, l.cfg.Resolver, host, port)
	case placement.LookupSRVNames:
		found.servers, err = targets(ctx, l.cfg.Resolver, host, port)
	case placement.LookupElastiCache:
		found, err = askEndpoint(ctx, l.cfg, entry.Addr)
	default:
		err = errors.New("unknown kind of lookup")
	}
	slices.SortFunc(found.servers, func(a, b placement.Server) int { return placement.CompareNaturally(a.Addr, b.Addr) })
	return found, err
}

// accept makes next the answer for entry i, or says why the last one stays.
func (l *List) accept(i int, next answer) error {
	last := l.answers[i]
	if len(next.servers) == 0 {
		return errors.New("the answer lists no servers")
	}
	// Any node may answer for the endpoint, and one may lag. AWS's clients ignore it too.
	if next.version < last.version {
		return fmt.Errorf("ignoring version %d of the configuration, which is older than version %d", next.version, last.version)
	}
	l.answers[i] = next
	if slices.Equal(next.servers, last.servers) {
		return nil
	}
	if n := len(l.expand().servers); n > placement.MaxServers {
		l.answers[i] = last
		return fmt.Errorf("the answer makes %d servers in all; the limit is %d", n, placement.MaxServers)
	}
	return nil
}

// expand puts each answer in its entry's place. Plain entries keep their repeats,
// which are a way to give weight.
func (l *List) expand() *expansion {
	e := &expansion{complete: true}
	listed := make(map[string]bool)
	for i, entry := range l.entries {
		if entry.Lookup == "" {
			e.servers, listed[identity(entry)] = append(e.servers, entry), true
			continue
		}
		e.complete = e.complete && len(l.answers[i].servers) > 0
		for _, s := range l.answers[i].servers {
			if id := identity(s); !listed[id] {
				e.servers, listed[id] = append(e.servers, s), true
			}
		}
	}
	return e
}

// identity is the same for spellings of a name that differ in letter case or a final dot.
func identity(s placement.Server) string {
	return strings.Replace(strings.ToLower(s.Addr), ".:", ":", 1)
}

// server checks a host and port that came from the network. They must read back as
// themselves, because the parser also takes lists, paths, weights and lookups. An IPv6
// zone means nothing on another machine, and the parser lets any character into one.
func server(host, port string) (placement.Server, error) {
	s := placement.Server{Network: "tcp", Addr: net.JoinHostPort(host, port), Weight: 1}
	read, err := placement.ParseServers(s.Addr)
	if err != nil || !slices.Equal(read, []placement.Server{s}) || strings.Contains(host, "%") {
		return placement.Server{}, fmt.Errorf("the answer lists %.80q, which is not a valid host and port", s.Addr)
	}
	return s, nil
}

// refreshError holds one error for each entry that failed.
type refreshError []error

// Error gives one line that is safe to log. A cause may quote the peer, as one
// about the names in a certificate does.
func (e refreshError) Error() string {
	causes := make([]string, len(e))
	for i, err := range e {
		causes[i] = err.Error()
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, strings.Join(causes, "; "))
}

func (e refreshError) Unwrap() []error { return e }
