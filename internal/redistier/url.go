package redistier

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// poolSize is far more than the lanes can use. go-redis stops dialling for a
// second after this many failures, which would delay a return.
const poolSize = 1024

// Options are the settings that do not fit in a URL.
type Options struct {
	Timeout time.Duration
	// TLS replaces the system's settings for a rediss URL.
	TLS *tls.Config
	// Dial replaces the usual dialer.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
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
	u, mode, err := normalize(rawURL)
	if err != nil {
		return nil, err
	}
	quiet := &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	switch mode {
	case "sentinel":
		o, err := redis.ParseFailoverURL(u.String())
		if err != nil {
			return nil, errBadOption
		}
		if o.MasterName == "" {
			return nil, errors.New("a Sentinel URL needs ?master_name=")
		}
		o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.PoolSize = -1, 1, true, poolSize
		o.Dialer = opts.dialer(o.TLSConfig)
		o.DialTimeout = opts.Timeout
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
		o.DialTimeout = opts.Timeout
		return redis.NewClusterClient(o), nil
	}
	o, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, errBadOption
	}
	o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.PoolSize = -1, 1, true, poolSize
	o.Dialer, o.MaintNotificationsConfig = opts.dialer(o.TLSConfig), quiet
	o.DialTimeout = opts.Timeout
	return redis.NewClient(o), nil
}

var errBadOption = errors.New("the URL's database number or one of its query options is not valid")

// normalize returns the URL as go-redis takes it, and the mode named in its scheme.
func normalize(rawURL string) (u *url.URL, mode string, err error) {
	scheme, rest, found := strings.Cut(strings.TrimSpace(rawURL), "://")
	if !found {
		scheme, rest = "redis", scheme
	}
	scheme, mode, _ = strings.Cut(strings.ReplaceAll(strings.ToLower(scheme), "-", "+"), "+")
	if scheme != "redis" && scheme != "rediss" && scheme != "unix" || mode != "" && mode != "sentinel" && mode != "cluster" {
		return nil, "", errors.New("the URL must start with redis://, rediss://, unix://, redis+sentinel:// or redis+cluster://")
	}

	// net/url takes one host, so the others become addr options.
	end := strings.IndexAny(rest+"/", "/?#")
	start := strings.LastIndex(rest[:end], "@") + 1
	hosts := strings.FieldsFunc(rest[start:end], func(r rune) bool { return r == ',' || r == ';' || r == ' ' })
	port := map[bool]string{true: "26379", false: "6379"}[mode == "sentinel"]
	for i, host := range hosts {
		if _, _, err := net.SplitHostPort(host); err != nil {
			hosts[i] = net.JoinHostPort(strings.Trim(host, "[]"), port)
		}
	}
	if len(hosts) == 0 {
		if scheme != "unix" {
			return nil, "", errors.New("the URL names no host")
		}
		hosts = []string{""}
	}
	u, err = url.Parse(scheme + "://" + rest[:start] + hosts[0] + rest[end:])
	if err != nil || u.Fragment != "" || scheme != "unix" && strings.Contains(u.Path, "@") {
		return nil, "", errors.New("not a valid URL; in a password, characters such as / ? # % and space must be percent-encoded")
	}
	query := u.Query()
	if query.Has("master_name") {
		mode = cmp.Or(mode, "sentinel")
	}
	query["addr"] = append(query["addr"], hosts[1:]...)
	if len(query["addr"]) > 0 && mode == "" {
		return nil, "", errors.New("several hosts need redis+sentinel:// or redis+cluster://")
	}
	u.RawQuery = query.Encode()
	return u, mode, nil
}

// dialer checks each server's certificate against its own name, where go-redis
// would use the first host's for all.
func (o Options) dialer(fromURL *tls.Config) func(context.Context, string, string) (net.Conn, error) {
	dial := o.Dial
	if dial == nil {
		dial = (&net.Dialer{}).DialContext
	}
	if fromURL == nil {
		return dial
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		cfg := fromURL.Clone()
		cfg.ServerName = ""
		if o.TLS != nil {
			cfg = o.TLS.Clone()
		}
		if cfg.ServerName == "" {
			cfg.ServerName, _, _ = net.SplitHostPort(addr)
		}
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return tls.Client(conn, cfg), nil
	}
}
