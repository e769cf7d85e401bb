package redistier

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/redisinfo"
	"github.com/twinring/twinring/internal/tier"
)

// poolSize is far more than the senders can use. go-redis stops dialling for a
// second after this many failures, which would delay a return.
const poolSize = 1024

// maxIdleConns gives back the connections that were needed while Redis was slow.
const maxIdleConns = 8

// maxIdle retires a connection before a server is likely to. go-redis cannot tell
// that a TLS connection has been closed.
const maxIdle = 30 * time.Second

// Options are the settings that do not fit in a URL.
type Options struct {
	Timeout time.Duration
	// TLS replaces the system's settings for a rediss URL.
	TLS *tls.Config
	// RenewTLS, if not nil, may change a copy of those settings for each new connection.
	RenewTLS func(*tls.Config)
	// Dial replaces the usual dialer.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	// Lifetime, if not nil, ends the dials that go on in the background.
	Lifetime context.Context //nolint:containedctx // go-redis has no hook for Close
}

func (o Options) dialer(fromURL *tls.Config) func(context.Context, string, string) (net.Conn, error) {
	if o.Dial == nil {
		o.Dial = new(net.Dialer).DialContext
	}
	if o.Lifetime == nil {
		o.Lifetime = context.Background()
	}
	return (&dialer{Options: o, fromURL: fromURL}).dial
}

// Open returns a client that keeps deadlines and never retries. It does not
// connect. Its errors never quote the URL, which may hold a password.
//
//	redis://user:password@host:6379/0           one server; also unix:///path and host:port
//	redis+sentinel://host:26379,host2/0?master_name=name
//	redis+cluster://host:6379,host2:6379
//
// rediss in place of redis turns TLS on.
func Open(rawURL string, opts Options) (redis.UniversalClient, error) {
	u, err := ParseURL(rawURL)
	if err != nil {
		return nil, err
	}
	backstop := max(5*time.Second, 2*opts.Timeout) // for go-redis's own calls, which have no deadline
	quiet := &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	switch u.Mode {
	case "sentinel":
		o, err := redis.ParseFailoverURL(u.String())
		if err != nil {
			return nil, errBadOption
		}
		if o.MasterName == "" {
			return nil, errors.New("a Sentinel URL needs ?master_name=")
		}
		if o.Password == "" { // go-redis gives the URL's login to the sentinels alone
			o.Username, o.Password = o.SentinelUsername, o.SentinelPassword
		}
		o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.PoolSize = -1, 1, true, poolSize
		o.Dialer = opts.dialer(o.TLSConfig)
		o.DialTimeout, o.ReadTimeout, o.ConnMaxIdleTime, o.PipelinePoolSize = opts.Timeout, backstop, maxIdle, -1
		o.MaxIdleConns, o.DisableIdentity = maxIdleConns, true
		return redis.NewFailoverClient(o), nil
	case "cluster":
		o, err := redis.ParseClusterURL(u.String())
		if err != nil {
			return nil, errBadOption
		}
		if db := strings.Trim(u.Path, "/"); db != "" && db != "0" {
			return nil, errors.New("a Redis Cluster has only database 0")
		}
		o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.PoolSize = -1, 1, true, poolSize
		o.Dialer, o.MaintNotificationsConfig = opts.dialer(o.TLSConfig), quiet
		o.DialTimeout, o.ReadTimeout, o.ConnMaxIdleTime, o.PipelinePoolSize = opts.Timeout, backstop, maxIdle, -1
		o.MaxIdleConns, o.DisableIdentity = maxIdleConns, true
		return redis.NewClusterClient(o), nil
	}
	o, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, errBadOption
	}
	o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.PoolSize = -1, 1, true, poolSize
	o.Dialer, o.MaintNotificationsConfig = opts.dialer(o.TLSConfig), quiet
	o.DialTimeout, o.ReadTimeout, o.ConnMaxIdleTime, o.PipelinePoolSize = opts.Timeout, backstop, maxIdle, -1
	o.MaxIdleConns, o.DisableIdentity = maxIdleConns, true
	return redis.NewClient(o), nil
}

var errBadOption = errors.New("the URL's database number, socket path or one of its query options is not valid")

// A Sentinel is one of those that a URL lists.
type Sentinel struct {
	Addr string
	// Err says why it does not name the primary.
	Err error
}

// AskSentinels asks each of a URL's sentinels for the primary. Any other kind of URL has none.
func AskSentinels(ctx context.Context, rawURL string, opts Options) []Sentinel {
	u, err := ParseURL(rawURL)
	if err != nil || u.Mode != "sentinel" {
		return nil
	}
	o, err := redis.ParseFailoverURL(u.String())
	if err != nil {
		return nil
	}
	patience := tier.DialPatience * opts.Timeout
	sentinels := make([]Sentinel, len(o.SentinelAddrs))
	batch.Each(len(sentinels), func(i int) {
		c := redis.NewSentinelClient(&redis.Options{
			Addr: o.SentinelAddrs[i], Username: o.SentinelUsername, Password: o.SentinelPassword, Dialer: opts.dialer(o.TLSConfig),
			DialTimeout: patience, ReadTimeout: opts.Timeout, MaxRetries: -1, DialerRetries: 1,
		})
		defer c.Close()
		err := c.GetMasterAddrByName(ctx, o.MasterName).Err()
		if errors.Is(err, redis.Nil) {
			err = errors.New("it knows no primary by the URL's master_name")
		}
		sentinels[i] = Sentinel{o.SentinelAddrs[i], redisinfo.Redact(err)}
	})
	return sentinels
}
