//go:build extras

package main

import (
	"bufio"
	"io"
	"net"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

func TestMemccapablePassesWhatItDoesOnMemcached(t *testing.T) {
	report := func(addr string) string {
		host, port, _ := net.SplitHostPort(addr)
		out, err := exec.CommandContext(t.Context(), "memccapable", "-t", "20", "-h", host, "-p", port).CombinedOutput()
		assert.NoError(t, err, "%s", out)
		return string(out)
	}
	got := report(startSidecar(t, testcluster.New(t, testcluster.Standard()).Env()).Listen)
	assert.Equal(t, report(testcluster.New(t, testcluster.Options{Masters: 1}).Master[0].Addr()), got)
	assert.Equal(t, 54, strings.Count(got, "[pass]"), got)
}

// Each program works in rounds, and prints a line for each, until its input ends.
func TestOtherLanguagesWorkWhileMastersAreKilled(t *testing.T) {
	for script, program := range map[string]string{
		"traffic.php": "php", "session.php": "php", "symfony.php": "php", "traffic.py": "python3", "traffic.rb": "ruby",
	} {
		t.Run(script, func(t *testing.T) {
			c := testcluster.New(t, testcluster.Standard())
			s := startSidecar(t, c.Env()) // a killed node refuses at once, so no client's default timeout is too short
			host, port, _ := net.SplitHostPort(s.Listen)
			cmd := exec.CommandContext(t.Context(), program, "testdata/"+script, host, port)
			cmd.Stderr = t.Output()
			stdin, err := cmd.StdinPipe()
			require.NoError(t, err)
			stdout, err := cmd.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			lines := bufio.NewScanner(stdout)
			for _, fault := range []func() error{c.Master[0].Kill, c.Master[1].Kill, c.Master[0].Restart, stdin.Close} {
				const rounds = 6 // the fault strikes after the first
				_, err := io.WriteString(stdin, strings.Repeat("\n", rounds))
				require.NoError(t, err)
				for round := range rounds {
					require.True(t, lines.Scan())
					require.Equal(t, "ok", lines.Text())
					if round == 0 {
						require.NoError(t, fault())
					}
				}
			}
			require.NoError(t, cmd.Wait())
			assert.Regexp(t, `twinring_hits_total{policy="default",source="backup"} [1-9]`, s.page("/metrics"))
		})
	}
}

func TestPHPOnTheMasterRingSharesKeysWithGo(t *testing.T) {
	const keys = 200
	for _, placement := range []string{"libmemcached-modula", "libmemcached-ketama"} {
		t.Run(placement, func(t *testing.T) {
			c := testcluster.New(t, testcluster.Options{Masters: 3, Backups: 1, Redis: true})
			tw := connect(t, c, client.Config{Placement: placement})
			fill(t, tw.Memcache(), keys)
			out, err := exec.CommandContext(t.Context(), "php", append([]string{"testdata/share.php", placement}, testcluster.Addrs(c.Master)...)...).CombinedOutput()
			require.NoError(t, err, "%s", out)
			assert.Equal(t, "found 200\n", string(out))
			for i := range keys {
				r, err := tw.Get(t.Context(), "php:"+keyN(i))
				require.NoError(t, err)
				require.Equal(t, "from php", string(r.Value))
			}
		})
	}
}

func TestDoctorNamesAProxyInARing(t *testing.T) {
	proxy := testcluster.NewTwemproxy(t, testcluster.New(t, testcluster.Options{Masters: 1}).Master)
	assert.Contains(t, diagnose(t, exitOK, "TWINRING_MASTER="+proxy.Addr()), "warning no-stats master-0")
}
