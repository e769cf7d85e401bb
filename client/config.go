package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/redistier"
)

// Durations for the settings in which zero means "the default".
const (
	// Never turns MaxStale or AbsentTTL off.
	Never time.Duration = -1
	// Uncapped lifts, for one policy, the cap that Config.MaxStale sets.
	Uncapped time.Duration = math.MaxInt64
)

// The values of [Config.Membership].
const (
	FixedMembership  = "fixed"
	SharedMembership = "shared"
)

// Config describes a client. Only Master is required.
type Config struct {
	// Master and Backup list the rings' nodes, in the same order in every client.
	// An entry is [name=]host[:port[:weight]] or a unix socket's path, and a string
	// may hold several. dns+NAME:PORT, dnssrv+NAME, dnssrvnoa+NAME and elasticache+NAME:PORT
	// stand for the nodes that they list. The rings may differ in size, and may share no node.
	Master, Backup []string
	// Placement names the client whose mapping of keys to nodes to match:
	// gomemcache (the default), libmemcached-modula, libmemcached-ketama,
	// twemproxy, spymemcached, dalli, pymemcache or jump.
	Placement string
	// MasterSelector and BackupSelector replace a ring's list and placement. Their
	// servers are read once.
	MasterSelector, BackupSelector memcache.ServerSelector
	// Membership is "fixed", the default, or "shared". With that, Redis holds the pool's lists, and
	// Master, Backup and Placement only say which this client wants. See docs/resizing.md.
	Membership string
	// MoveAfter is how long every client must have wanted the same new lists before the pool
	// moves to them. The default is 30 seconds.
	MoveAfter time.Duration
	// Resolver looks up the nodes' names, and the entries that are discovered. The default is [net.DefaultResolver].
	Resolver *net.Resolver

	// RedisURL names one server (redis://), Sentinel (redis+sentinel://) or Cluster
	// (redis+cluster://). rediss turns TLS on.
	RedisURL string
	// Redis is your own client, in place of RedisURL. It is not closed.
	Redis redis.UniversalClient
	// Namespace starts every Redis key. Each pool that shares a Redis needs its
	// own. The default is "twinring".
	Namespace string
	// RedisTTL is how long Redis keeps a copy, unless the item's own TTL is longer.
	// Locks, counters and repaired copies last only their own TTL. The default is 8 hours.
	RedisTTL time.Duration
	// MaxStale is how long past its expiry a Redis copy may be served in an outage.
	// The default is no cap. Use [Never] for sessions and the like.
	MaxStale time.Duration

	// Timeout bounds a request to one server, and a caller's wait for a connection. A
	// dial may go on in the background for ten times as long. A shorter one fails
	// over and repairs sooner, but takes a slow server for a dead one. Clients of one
	// pool should agree on it. The default is 200 ms.
	Timeout time.Duration
	// NoAutoSweep stops the sweeps that start unasked, to refill a restarted server or to correct one that
	// has overflowed or is suspect. [Admin.Wait] and `twinring wait` still run them.
	NoAutoSweep bool
	// WarmFor is how long the misses of a restarted node fall through and are
	// refilled, where no sweep refills it. A longer time saves colder keys, and makes true misses cost two
	// more round trips for that long. The default is 5 minutes.
	WarmFor time.Duration
	// JournalLimit is how many missed keys are remembered for each server. Past it,
	// the server is not read until it has been swept or emptied. The default is a million.
	JournalLimit int
	// JournalBytes bounds the journal of all the servers together, here and in Redis. Past it, a
	// server with a long list overflows as above. The default is 256 MiB, or 256 bytes for each key of
	// JournalLimit if that is more; in Redis it is at most a quarter of maxmemory.
	JournalBytes int64
	// FlushOnOverflow empties such a server without asking, in place of a sweep.
	FlushOnOverflow bool
	// LocalBytes bounds the local tier, for the policies that use it. The default is 64 MiB.
	LocalBytes int64

	// Policies vary the behaviour by key prefix.
	Policies []Policy

	// Username and Password are for memcached's text-protocol login (-Y). They are sent
	// only to a node that asks for them, and in the clear unless TLS is set.
	Username, Password string
	// TLS, if not nil, secures the connections to memcached.
	TLS *tls.Config
	// RedisTLS replaces the system's TLS settings for a rediss URL.
	RedisTLS *tls.Config
	// Dial replaces the usual dialer, for memcached and for RedisURL. It must give up
	// when its context ends. If a node's name has several addresses, it must pick the same in every client.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	// Logger is told of each change in a server's state, and of one that cannot keep up. The default is [slog.Default].
	Logger *slog.Logger
	// Observer makes a client for diagnosis: it does not repair servers, or tell the
	// pool about itself. A move does not wait for it, so it must not write.
	Observer bool
	// Operator makes a client for an operator's tool, which writes no keys of its own. It does
	// not tell the pool which tiers it writes, has no say in the lists, and sweeps only when it is asked to.
	Operator bool

	usualDial bool     // Dial was not given
	unknown   []string // TWINRING_ variables that mean nothing
	warnings  []string // about settings that work, but perhaps not as they were meant
	// tlsFiles and redisTLSFiles are where TLS and RedisTLS came from, if from variables.
	tlsFiles, redisTLSFiles *tlsFiles
}

func (cfg Config) withDefaults() Config {
	cfg.Namespace = cmp.Or(strings.TrimRight(strings.TrimSpace(cfg.Namespace), ":"), "twinring")
	cfg.Placement = cmp.Or(strings.ToLower(strings.TrimSpace(cfg.Placement)), "gomemcache")
	cfg.Membership = cmp.Or(strings.ToLower(strings.TrimSpace(cfg.Membership)), FixedMembership)
	cfg.MoveAfter = cmp.Or(cfg.MoveAfter, 30*time.Second)
	cfg.RedisTTL = cmp.Or(cfg.RedisTTL, 8*time.Hour)
	cfg.MaxStale = cmp.Or(cfg.MaxStale, Uncapped)
	cfg.Timeout = cmp.Or(cfg.Timeout, 200*time.Millisecond)
	cfg.WarmFor = cmp.Or(cfg.WarmFor, 5*time.Minute)
	cfg.JournalLimit = cmp.Or(cfg.JournalLimit, 1_000_000)
	cfg.LocalBytes = cmp.Or(cfg.LocalBytes, 64<<20)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	if cfg.Dial == nil {
		cfg.Dial, cfg.usualDial = (&net.Dialer{}).DialContext, true
	}
	return cfg
}

// check reports every setting that is out of range, once defaults are in place.
func (cfg Config) check() error {
	var errs []error
	require := func(ok bool, variable, field, problem string) {
		if !ok {
			errs = append(errs, badSetting(variable, field, errors.New(problem)))
		}
	}
	require(regexp.MustCompile(`^[\w.:-]{1,64}$`).MatchString(cfg.Namespace), "NAMESPACE", "Namespace", "use up to 64 letters, digits and . : _ -")
	require(!strings.Contains(cfg.Namespace+":", ":v:"), "NAMESPACE", "Namespace", `":v" would put it inside another namespace's records`)
	require(cfg.Membership == FixedMembership || cfg.Membership == SharedMembership, "MEMBERSHIP", "Membership", "use fixed or shared")
	require(cfg.Membership != SharedMembership || cfg.Redis != nil || strings.TrimSpace(cfg.RedisURL) != "", "MEMBERSHIP", "Membership", "shared needs TWINRING_REDIS_URL, since Redis holds the lists")
	require(cfg.MoveAfter > 0, "MOVE_AFTER", "MoveAfter", "cannot be negative")
	require(cfg.RedisTTL >= time.Millisecond, "REDIS_TTL", "RedisTTL", "must be at least 1ms")
	require(cfg.MaxStale >= Never, "MAX_STALE", "MaxStale", "cannot be negative")
	require(cfg.Timeout >= time.Millisecond && cfg.Timeout <= time.Minute, "TIMEOUT", "Timeout", "must be between 1ms and 1m")
	require(cfg.WarmFor > 0, "WARM_FOR", "WarmFor", "cannot be negative")
	require(cfg.JournalLimit > 0, "JOURNAL_LIMIT", "JournalLimit", "cannot be negative")
	require(cfg.JournalBytes >= 0, "JOURNAL_BYTES", "JournalBytes", "cannot be negative")
	require(cfg.LocalBytes > 0, "LOCAL_BYTES", "LocalBytes", "cannot be negative")
	require(cfg.Redis == nil || cfg.RedisURL == "", "REDIS_URL", "RedisURL", "cannot be set together with Config.Redis")
	require(!regexp.MustCompile(`[\s\pC:]`).MatchString(cfg.Username), "USERNAME", "Username", "cannot hold a space, a colon or a control character; the password has a setting of its own")
	require(!strings.ContainsAny(cfg.Password, "\r\n\x00"), "PASSWORD", "Password", "cannot hold a line break")
	u, err := redistier.ParseURL(cfg.RedisURL)
	require(cfg.RedisTLS == nil || err == nil && u.Scheme == "rediss" || err != nil && cfg.RedisURL != "", // a bad URL has its own error
		"REDIS_URL", "RedisURL", "must start with rediss:// for Config.RedisTLS, or TWINRING_REDIS_TLS_CA, "+
			"TWINRING_REDIS_TLS_CERT and TWINRING_REDIS_TLS_SERVER_NAME, to have any effect")
	return errors.Join(errs...)
}

// warn notes a setting that works, but perhaps not as it was meant.
func (cfg *Config) warn(format string, args ...any) {
	cfg.warnings = append(slices.Clip(cfg.warnings), fmt.Sprintf(format, args...)) // copies of a Config share the array
}

func badSetting(variable, field string, problem error) error {
	return fmt.Errorf("%s%s (Config.%s): %w", envPrefix, variable, field, problem)
}
