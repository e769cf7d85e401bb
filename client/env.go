package client

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

const (
	envPrefix    = "TWINRING_"
	policyPrefix = envPrefix + "POLICY_"
)

// ConfigFromEnv reads the TWINRING_ variables, for a program that wants to add
// to them before calling [New]. An empty variable counts as unset.
func ConfigFromEnv() (Config, error) {
	var (
		cfg                 Config
		memcachedTLS, ofURL tlsSettings
		errs                []error
	)
	settings := cfg.variables(&memcachedTLS, &ofURL)
	for _, variable := range slices.Sorted(slices.Values(os.Environ())) {
		name, value, _ := strings.Cut(variable, "=")
		upper := strings.ToUpper(strings.TrimSpace(name))
		value = strings.TrimSpace(unquote(strings.TrimSpace(value)))
		if !strings.HasPrefix(upper, envPrefix) || value == "" {
			continue
		}
		var err error
		if set, ok := settings[strings.TrimPrefix(upper, envPrefix)]; ok {
			err = set(value)
		} else if policyName, ok := strings.CutPrefix(upper, policyPrefix); ok && policyName != "" {
			var p Policy
			p, err = parsePolicy(strings.ToLower(policyName), value)
			cfg.Policies = append(cfg.Policies, p)
		} else {
			cfg.unknown = append(cfg.unknown, name)
		}
		if err != nil && strings.Contains(value, " #") {
			err = fmt.Errorf("%w; a # comment needs a line of its own", err)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
	}
	var memcachedErr, redisErr error
	cfg.TLS, memcachedErr = memcachedTLS.load(envPrefix + "TLS")
	cfg.RedisTLS, redisErr = ofURL.load(envPrefix + "REDIS_TLS")
	if err := errors.Join(append(errs, memcachedErr, redisErr)...); err != nil {
		return Config{}, fmt.Errorf("twinring: %w", err)
	}
	return cfg, nil
}

// variables are named without their prefix.
func (cfg *Config) variables(memcached, redis *tlsSettings) map[string]setter {
	return map[string]setter{
		"MASTER":                into(&cfg.Master, parseList),
		"BACKUP":                into(&cfg.Backup, parseList),
		"PLACEMENT":             into(&cfg.Placement, parseName),
		"REDIS_URL":             into(&cfg.RedisURL, parseText),
		"NAMESPACE":             into(&cfg.Namespace, parseText),
		"REDIS_TTL":             into(&cfg.RedisTTL, parsePositiveDuration),
		"MAX_STALE":             into(&cfg.MaxStale, parseLimit),
		"TIMEOUT":               into(&cfg.Timeout, parsePositiveDuration),
		"WARM_FOR":              into(&cfg.WarmFor, parsePositiveDuration),
		"JOURNAL_LIMIT":         into(&cfg.JournalLimit, parseCount[int]),
		"FLUSH_ON_OVERFLOW":     into(&cfg.FlushOnOverflow, parseSwitch),
		"LOCAL_BYTES":           into(&cfg.LocalBytes, parseBytes),
		"TLS":                   memcached.setSwitch,
		"TLS_CA":                into(&memcached.ca, parseText),
		"TLS_CERT":              into(&memcached.cert, parseText),
		"TLS_KEY":               into(&memcached.key, parseText),
		"TLS_SERVER_NAME":       into(&memcached.serverName, parseServerName),
		"REDIS_TLS_CA":          into(&redis.ca, parseText),
		"REDIS_TLS_CERT":        into(&redis.cert, parseText),
		"REDIS_TLS_KEY":         into(&redis.key, parseText),
		"REDIS_TLS_SERVER_NAME": into(&redis.serverName, parseServerName),
	}
}

// tlsSettings turn TLS on if any is given, unless it is switched off.
type tlsSettings struct {
	on, off                   bool
	ca, cert, key, serverName string
}

func (s *tlsSettings) setSwitch(text string) (err error) {
	s.on, err = parseSwitch(text)
	s.off = !s.on
	return err
}

// load leaves the paths out of its errors: people paste the key itself there.
func (s *tlsSettings) load(variable string) (*tls.Config, error) {
	if s.off || *s == (tlsSettings{}) {
		return nil, nil //nolint:nilnil // a nil config is how TLS is turned off
	}
	cfg := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: s.serverName}
	if s.ca != "" {
		pem, err := os.ReadFile(s.ca)
		if err != nil {
			return nil, fmt.Errorf("%s_CA must be the path of a PEM file: %w", variable, withoutPath(err))
		}
		if cfg.RootCAs = x509.NewCertPool(); !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s_CA: the file holds no PEM certificate", variable)
		}
	}
	if s.cert != "" || s.key != "" {
		pair, err := tls.LoadX509KeyPair(s.cert, s.key)
		if err != nil {
			return nil, fmt.Errorf("%[1]s_CERT and %[1]s_KEY must be the paths of a matching pair of PEM files: %w", variable, withoutPath(err))
		}
		cfg.Certificates = []tls.Certificate{pair}
	}
	return cfg, nil
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
