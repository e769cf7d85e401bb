package redistier

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// poolSize is far more than the senders can use. go-redis stops dialling for a
// second after this many failures, which would delay a return.
const poolSize = 1024

// maxIdle retires a connection before a server is likely to. go-redis cannot tell
// that a TLS connection has been closed.
const maxIdle = 30 * time.Second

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
	backstop := max(5*time.Second, 2*opts.Timeout) // for go-redis's own calls, which have no deadline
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
		if o.Password == "" { // go-redis gives the URL's login to the sentinels alone
			o.Username, o.Password = o.SentinelUsername, o.SentinelPassword
		}
		o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.PoolSize = -1, 1, true, poolSize
		o.Dialer = opts.dialer(o.TLSConfig)
		o.DialTimeout, o.ReadTimeout, o.ConnMaxIdleTime, o.PipelinePoolSize = opts.Timeout, backstop, maxIdle, -1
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
		return redis.NewClusterClient(o), nil
	}
	o, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, errBadOption
	}
	o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.PoolSize = -1, 1, true, poolSize
	o.Dialer, o.MaintNotificationsConfig = opts.dialer(o.TLSConfig), quiet
	o.DialTimeout, o.ReadTimeout, o.ConnMaxIdleTime, o.PipelinePoolSize = opts.Timeout, backstop, maxIdle, -1
	return redis.NewClient(o), nil
}

var errBadOption = errors.New("the URL's database number, socket path or one of its query options is not valid")

// normalize returns the URL as go-redis takes it, and the mode named in its scheme.
func normalize(rawURL string) (u *url.URL, mode string, err error) {
	scheme, rest, found := strings.Cut(strings.TrimSpace(rawURL), "://")
	if !found {
		if scheme, rest = "redis", scheme; strings.HasPrefix(rest, "/") {
			scheme = "unix"
		}
	}
	scheme = strings.ReplaceAll(strings.ToLower(scheme), "-", "+")
	if !regexp.MustCompile(`^(unix|rediss?(\+sentinel|\+cluster)?)$`).MatchString(scheme) {
		return nil, "", errors.New("the URL must start with redis://, rediss://, unix://, redis+sentinel:// or redis+cluster://")
	}
	scheme, mode, _ = strings.Cut(scheme, "+")

	// net/url takes one host, so it is given none.
	end := strings.IndexAny(rest+"/", "/?#")
	start := strings.LastIndex(rest[:end], "@") + 1
	u, err = url.Parse(scheme + "://" + rest[:start] + rest[end:])
	if err != nil || u.Fragment != "" || scheme != "unix" && strings.Contains(u.Path, "@") {
		return nil, "", errBadEncoding
	}
	if _, hasPassword := u.User.Password(); u.User.Username() != "" && !hasPassword {
		return nil, "", errors.New("write the login as user:password@ or :password@")
	}
	query, err := parseQuery(u.RawQuery)
	if err != nil {
		return nil, "", err
	}
	if scheme == "unix" {
		if start < end {
			return nil, "", errors.New("a socket's path needs three slashes, as in unix:///run/redis.sock")
		}
		return u, "", nil
	}
	if query.Has("master_name") {
		mode = cmp.Or(mode, "sentinel")
	}
	hosts, err := parseHosts(strings.Join(append([]string{rest[start:end]}, query["addr"]...), ","), mode)
	if err != nil {
		return nil, "", err
	}
	u.Host, query["addr"] = hosts[0], hosts[1:]
	u.RawQuery = query.Encode()
	return u, mode, nil
}

var errBadEncoding = errors.New("not a valid URL; in a password, characters such as / ? # % ; and space must be percent-encoded")

// parseQuery refuses go-redis's other options. They would be overridden, or send
// reads to replicas, and some make it panic.
func parseQuery(text string) (url.Values, error) {
	query, err := url.ParseQuery(text)
	if err != nil {
		return nil, errBadEncoding
	}
	for name := range query {
		if strings.Contains(name, "@") {
			return nil, errBadEncoding
		}
		if !slices.Contains(QueryOptions(), name) {
			return nil, fmt.Errorf("the URL's query may hold only %s; timeouts, retries and pools are set for you", strings.Join(QueryOptions(), ", "))
		}
	}
	return query, nil
}

// QueryOptions lists what a URL's query may hold.
func QueryOptions() []string {
	return []string{"addr", "client_name", "db", "master_name", "password", "protocol", "skip_verify", "username"}
}

func parseHosts(list, mode string) ([]string, error) {
	hosts := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) })
	defaultPort := "6379"
	if mode == "sentinel" {
		defaultPort = "26379"
	}
	for i, entry := range hosts {
		host, port, err := net.SplitHostPort(entry)
		if err != nil {
			host, port = strings.Trim(entry, "[]"), defaultPort
		}
		isName := regexp.MustCompile(`^[\w.-]*[A-Za-z][\w.-]*$`).MatchString(host)
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || !isName && net.ParseIP(host) == nil {
			return nil, fmt.Errorf("the URL's host %d is not host or host:port; a password goes in front, as :password@", i+1)
		}
		hosts[i] = net.JoinHostPort(host, port)
	}
	switch {
	case len(hosts) == 0:
		return nil, errors.New("the URL names no host")
	case len(hosts) > 1 && mode == "":
		return nil, errors.New("several hosts need redis+sentinel:// or redis+cluster://")
	}
	return hosts, nil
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
			cfg.InsecureSkipVerify = cfg.InsecureSkipVerify || fromURL.InsecureSkipVerify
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
