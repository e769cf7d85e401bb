//go:build extras

package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

// output runs the program with tiny settings. The figures mean nothing.
func output(t *testing.T, args ...string) string {
	t.Helper()
	testcluster.New(t, testcluster.Options{Masters: 1, Redis: true, MemcachedArgs: []string{"-m", "64"}}) // skips without local servers
	var out strings.Builder
	tiny := []string{"-rounds", "1", "-round", "20ms", "-lead-in", "0", "-keys", "200", "-callers", "1"}
	require.NoError(t, run(t.Context(), append(tiny, args...), &out, t.Output()))
	return out.String()
}

func TestEveryContestantFindsTheKeys(t *testing.T) {
	out := output(t, "-sections", "throughput", "-cases", "Get; SET,", "-round", "100ms")
	for _, c := range contestants {
		if !strings.Contains(out, c.name+" is left out") {
			assert.Regexp(t, `(?m)^\| 1 \| `+c.name+` \| [1-9].* \| 0 \| 0 \|$`, out)
		}
	}
	assert.Contains(t, out, "| Get / plain, callers: 1 | at least 0.95 |")
}

func TestEveryCaseRuns(t *testing.T) {
	profile := filepath.Join(t.TempDir(), "cpu.out")
	out := output(t, "-sections", "throughput", "-contestants", "plain", "-cpuprofile", profile)
	for _, w := range workloads {
		assert.Contains(t, out, "### "+w.title+"\n")
	}
	assert.Equal(t, len(workloads), strings.Count(out, " | 0 | 0 |\n"), "rows with no failure or miss:\n%s", out)
	assert.FileExists(t, profile)
}

func TestBatchesAndConditionalWritesSucceedForEachContestant(t *testing.T) {
	out := output(t, "-sections", "throughput", "-cases", "multi,set-multi,delete-multi,incr,add,cas,update,fetch-miss", "-contestants", "twinring,grafana,go-memcache")
	assert.Equal(t, 12, strings.Count(out, " | 0 | 0 |\n"), "rows with no failure or miss:\n%s", out)
}

func TestTheSidecarIsMeasured(t *testing.T) {
	out := output(t, "-sections", "sidecar", "-conns", "3", "-steady", "100ms")
	assert.Contains(t, out, "| Time of a pipeline through the sidecar / memcached | at most 15 |")
	assert.Contains(t, out, "| Other clients' calls that failed meanwhile | 0 | 0 | met |")
}

func TestFaultsAreCountedAndDrawn(t *testing.T) {
	path := filepath.Join(t.TempDir(), "faults.svg")
	out := output(t, "-sections", "faults", "-contestants", "plain,twinring", "-freeze", "500ms", "-draw", "-svg", path)
	assert.Regexp(t, `\| plain \| killed \| \S+ \| \S+ \| [1-9]`, out)
	assert.Contains(t, out, "| Old values served through the faults | 0 | 0 | met |")
	assertDrawn(t, path, 2*len(faultPanels))
}

func TestResizesAreCountedAndDrawn(t *testing.T) {
	path := filepath.Join(t.TempDir(), "resize.svg")
	out := output(t, "-sections", "resize", "-contestants", "plain,twinring", "-tick", "25ms", "-draw", "-resize-svg", path)
	assert.Regexp(t, `\| plain \| 5 to 2 \| \S+ \| \S+ \| 0\.\d+ \| [1-9]`, out)
	assert.Contains(t, out, "| twinring | 5 to 2 |")
	assertDrawn(t, path, 2*len(resizePanels))
}

func assertDrawn(t *testing.T, path string, lines int) {
	t.Helper()
	svg, err := os.ReadFile(path)
	require.NoError(t, err)
	var drawn struct {
		Lines []struct{} `xml:"polyline"`
	}
	require.NoError(t, xml.Unmarshal(svg, &drawn))
	assert.Len(t, drawn.Lines, lines)
	assert.NotContains(t, string(svg), "NaN")
}

func TestRepairIsTimedAndChecked(t *testing.T) {
	out := output(t, "-sections", "repair", "-repair-keys", "500", "-cuts", "1")
	assert.Contains(t, out, "| Old values left after repairing 500 keys | 0 | 0 | met |")
	assert.Contains(t, out, "Seconds of staleness")
}

func TestSlowServersAndFleetsAreMeasured(t *testing.T) {
	out := output(t, "-sections", "slow,fleet", "-steady", "20ms", "-clients", "3", "-nodes", "2")
	for _, met := range []string{"The backup, 2 KB: failed Sets", "Hedged Gets that failed or missed", "GetMulti from redis, 200 keys / 20: servers taken out"} {
		assert.Contains(t, out, "| "+met+" | 0 | 0 | met |")
	}
	assert.Regexp(t, `\| redis \| 3 \| [\d.]+ \| [1-9]`, out)
	assert.Contains(t, out, "An idle client's goroutines")
}

func TestWarmthAndSweepsAreMeasured(t *testing.T) {
	out := output(t, "-sections", "warm,sweep", "-steady", "20ms", "-trial", "0", "-sweep-keys", "300")
	assert.Contains(t, out, "| Hit rate after losing the master / before |")
	assert.Contains(t, out, "| Keys that it left out | 0 | 0 | met |")
}
