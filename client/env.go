package client

import (
	"errors"
	"fmt"
	"os"
	"reflect"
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
			if p.Prefix != "" && reflect.DeepEqual(p, Policy{Name: p.Name, Prefix: p.Prefix}) {
				cfg.warn("%s changes no option. A policy takes nothing from %sDEFAULT, so its keys get the built-in defaults.", name, policyPrefix)
			}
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
	cfg.TLS, cfg.tlsFiles, memcachedErr = memcachedTLS.load(envPrefix+"TLS", cfg.warn)
	cfg.RedisTLS, cfg.redisTLSFiles, redisErr = ofURL.load(envPrefix+"REDIS_TLS", cfg.warn)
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
		"MEMBERSHIP":            into(&cfg.Membership, parseText),
		"MOVE_AFTER":            into(&cfg.MoveAfter, parsePositiveDuration),
		"REDIS_URL":             into(&cfg.RedisURL, parseText),
		"NAMESPACE":             into(&cfg.Namespace, parseText),
		"REDIS_TTL":             into(&cfg.RedisTTL, parsePositiveDuration),
		"MAX_STALE":             into(&cfg.MaxStale, parseLimit),
		"TIMEOUT":               into(&cfg.Timeout, parsePositiveDuration),
		"WARM_FOR":              into(&cfg.WarmFor, parsePositiveDuration),
		"AUTO_SWEEP":            into(&cfg.NoAutoSweep, parseOff),
		"JOURNAL_LIMIT":         into(&cfg.JournalLimit, parseCount[int]),
		"JOURNAL_BYTES":         into(&cfg.JournalBytes, parseBytes),
		"FLUSH_ON_OVERFLOW":     into(&cfg.FlushOnOverflow, parseSwitch),
		"LOCAL_BYTES":           into(&cfg.LocalBytes, parseBytes),
		"USERNAME":              into(&cfg.Username, parseText),
		"PASSWORD":              into(&cfg.Password, parseText),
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
