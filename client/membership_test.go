package client

import (
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMembershipSettingsAsPeopleTypeThem(t *testing.T) {
	read := func(setting string) Config {
		onlyVariables(t, setting)
		cfg, err := ConfigFromEnv()
		require.NoError(t, err, setting)
		return cfg.withDefaults()
	}
	for typed, want := range map[string]string{
		"shared": SharedMembership, "Shared": SharedMembership, ` "SHARED" `: SharedMembership, "“shared”\r": SharedMembership,
		"fixed": FixedMembership, "'Fixed'": FixedMembership, "": FixedMembership, `""`: FixedMembership,
	} {
		assert.Equal(t, want, read("TWINRING_MEMBERSHIP="+typed).Membership, "%q", typed)
	}
	for typed, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "1m 30s": 90 * time.Second, `"1.5M"`: 90 * time.Second, "90 s\r": 90 * time.Second, "": 30 * time.Second,
	} {
		assert.Equal(t, want, read("TWINRING_MOVE_AFTER="+typed).MoveAfter, "%q", typed)
	}
}

func TestABadMembershipVariableIsNamedAndExplained(t *testing.T) {
	for setting, why := range map[string]string{
		"MEMBERSHIP=true":         "TWINRING_MEMBERSHIP (Config.Membership): use fixed or shared",
		"MEMBERSHIP=share":        "use fixed or shared",
		"MEMBERSHIP=shared # new": "use fixed or shared",
		"MEMBERSHIP=shared":       "shared needs TWINRING_REDIS_URL",
		"MOVE_AFTER=30":           "TWINRING_MOVE_AFTER: use a duration with a unit",
		"MOVE_AFTER=-5s":          "use a duration",
		"MOVE_AFTER=never":        "use a duration",
		"MOVE_AFTER=0":            "more than zero",
	} {
		onlyVariables(t, "TWINRING_MASTER=127.0.0.1:1", envPrefix+setting)
		cfg, err := ConfigFromEnv()
		if err == nil {
			err = startOffline(cfg)
		}
		assert.ErrorContains(t, err, why, setting)
	}
}

func TestSharedListsCannotComeFromASelector(t *testing.T) {
	selector := new(memcache.ServerList)
	require.NoError(t, selector.SetServers("127.0.0.1:1"))
	for _, cfg := range []Config{{MasterSelector: selector}, {Master: []string{"127.0.0.1:2"}, BackupSelector: selector}} {
		cfg.Membership, cfg.RedisURL = SharedMembership, "redis://127.0.0.1:3"
		assert.ErrorContains(t, startOffline(cfg), "(Config.Membership): lists that can change cannot be combined with a selector")
	}
}
