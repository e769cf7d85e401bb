package main

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

const (
	timeout  = time.Second
	patience = 20 * time.Second
	tick     = 20 * time.Millisecond
)

// The tests run this binary again as the command, to get real signals and exit codes.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_AS_TWINRING") != "" {
		main()
	}
	os.Exit(testcluster.Main(m))
}

func command(t *testing.T, env []string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = slices.Concat([]string{"RUN_AS_TWINRING=1", "GORACE=atexit_sleep_ms=0", "TWINRING_TIMEOUT=" + timeout.String()}, env)
	cmd.Env = append(cmd.Env, "GOCOVERDIR="+os.Getenv("GOCOVERDIR")) // so that go test -cover counts the command
	return cmd
}

type outcome struct {
	code           int
	stdout, stderr string
}

func finish(t *testing.T, cmd *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	require.NoError(t, cmd.Start())
	_ = cmd.Wait()
	return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func twinring(t *testing.T, code int, env []string, args ...string) outcome {
	t.Helper()
	o := finish(t, command(t, env, args...))
	require.Equal(t, code, o.code, "twinring %q:\n%s%s", args, o.stdout, o.stderr)
	return o
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func smallCluster(t *testing.T) *testcluster.Cluster {
	return testcluster.New(t, testcluster.Options{Masters: 1, Backups: 1, Redis: true})
}

func connect(t *testing.T, c *testcluster.Cluster, cfg client.Config) *client.Client {
	t.Helper()
	cfg.Master, cfg.Backup, cfg.RedisURL = testcluster.Addrs(c.Master), testcluster.Addrs(c.Backup), c.Redis.Addr()
	cfg.Timeout, cfg.Logger = cmp.Or(cfg.Timeout, timeout), slog.New(slog.DiscardHandler)
	tw, err := client.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = tw.Close() })
	return tw
}

func plain(addrs ...string) *memcache.Client {
	mc := memcache.New(addrs...)
	mc.Timeout = patience
	return mc
}

func item(key, value string) *memcache.Item { return &memcache.Item{Key: key, Value: []byte(value)} }

func keyN(i int) string { return "key:" + strconv.Itoa(i) }

func fill(t *testing.T, mc *memcache.Client, n int) {
	t.Helper()
	for i := range n {
		require.NoError(t, mc.Set(item(keyN(i), "old")))
	}
}

func TestHelpAndVersionNeedNoSettings(t *testing.T) {
	t.Parallel()
	assert.Contains(t, twinring(t, exitOK, nil).stdout, "TWINRING_MASTER")
	assert.Contains(t, twinring(t, exitOK, nil, "sync", "--help").stdout, "--dry-run")
	assert.NotEmpty(t, decode[versionReport](t, twinring(t, exitOK, nil, "version", "--json").stdout).Version)
}

func TestMistakesAreNamed(t *testing.T) {
	t.Parallel()
	env := testcluster.New(t, testcluster.Options{Masters: 1}).Env()
	for args, want := range map[string]string{
		"docter\x1b[2J":                     `docter\x1b[2J`,
		"explain a\tb":                      "no spaces or control characters",
		"stats --interval=0s":               "--interval",
		"sync --from=redis --to=redis":      "from one tier to another",
		"sync --from=redis --to=master":     "TWINRING_REDIS_URL is not set",
		"verify":                            "nothing to compare",
		"verify --keys=0":                   "--keys",
		"wait":                              "can lose no server",
		"wait --timeout=-1s":                "--timeout",
		"wait --timeout=10":                 "missing unit",
		"sync --from=Master --to=BACKUP":    "TWINRING_BACKUP is not set",
		"sync --from=master --to=disk":      "not master, backup or redis",
		"readmit master-7":                  "there are master-0",
		"proxy --listen=0 --max-conns=0":    "--max-conns",
		"proxy --listen=0 --max-value=2g":   "at most 1GiB",
		"proxy --listen=0 --max-memory=256": "give a unit",
		"proxy --listen=0 --max-memory=-1m": "not a size",
		"proxy --listen=0 --max-value=big":  "not a size",
	} {
		assert.Contains(t, twinring(t, exitUsage, env, strings.Split(args, " ")...).stderr, want)
	}
	assert.Contains(t, twinring(t, exitUsage, nil, "stats").stderr, "TWINRING_MASTER")
}
