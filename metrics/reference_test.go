package metrics_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/metrics"
)

func TestTheManualListsEveryMetricWithItsTypeAndLabels(t *testing.T) {
	_, c := start(t)
	registry := prometheus.NewRegistry()
	require.NoError(t, registry.Register(metrics.NewCollector(c)))
	families, err := registry.Gather()
	require.NoError(t, err)
	var exported, documented []string
	for _, family := range families {
		var labels []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, label.GetName())
		}
		exported = append(exported, family.GetName()+" "+strings.ToLower(family.GetType().String())+" "+strings.Join(labels, ", "))
	}

	page, err := os.ReadFile("../docs/monitoring.md")
	require.NoError(t, err)
	for _, row := range regexp.MustCompile("(?m)^\\| `(twinring_\\w+)` \\| (\\w+) \\| (.*?) ?\\|").FindAllStringSubmatch(string(page), -1) {
		documented = append(documented, strings.Join(row[1:], " "))
	}

	assert.ElementsMatch(t, exported, documented)
}
