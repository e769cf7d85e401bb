package metrics_test

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/VictoriaMetrics/metricsql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// dashboardQueries returns those of the panels and of the variables, as Grafana would send them.
func dashboardQueries(t *testing.T) (queries []string) {
	t.Helper()
	text, err := os.ReadFile("dashboard.json")
	require.NoError(t, err)
	var dashboard struct {
		Panels     []struct{ Targets []struct{ Expr string } }
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	require.NoError(t, json.Unmarshal(text, &dashboard))
	grafana := strings.NewReplacer("$__rate_interval", "1m", "$job", ".*", "$policy", ".*")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, grafana.Replace(target.Expr))
		}
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).ReplaceAllString(grafana.Replace(variable.Query), "count by ($2) ($1)"))
		}
	}
	require.Greater(t, len(queries), 20)
	return queries
}

func TestTheDashboardsQueriesParseAndNameWhatExists(t *testing.T) {
	_, c := start(t)
	page := scrape(t, c)
	requireLabel := func(metric, label string) {
		if label != "job" { // which Prometheus adds
			assert.True(t, regexp.MustCompile(`(?m)^`+metric+`\{(.*,)?`+label+`=`).MatchString(page), "%s has no label %s", metric, label)
		}
	}
	for _, query := range dashboardQueries(t) {
		assert.NotContains(t, query, "$", "a variable that the dashboard lacks")
		parsed, err := metricsql.Parse(query)
		require.NoError(t, err, query)
		eachSelector(parsed, func(metric string, labels []metricsql.LabelFilter) {
			assert.True(t, regexp.MustCompile(`(?m)^`+metric+`[{ ]`).MatchString(page), "there is no metric %s", metric)
			for _, filter := range labels {
				requireLabel(metric, filter.Label)
			}
		})
		metricsql.VisitAll(parsed, func(e metricsql.Expr) {
			if sum, ok := e.(*metricsql.AggrFuncExpr); ok {
				for _, label := range sum.Modifier.Args {
					eachSelector(sum, func(metric string, _ []metricsql.LabelFilter) { requireLabel(metric, label) })
				}
			}
		})
	}
}

func eachSelector(in metricsql.Expr, visit func(metric string, labels []metricsql.LabelFilter)) {
	metricsql.VisitAll(in, func(e metricsql.Expr) {
		if selector, ok := e.(*metricsql.MetricExpr); ok {
			filters := selector.LabelFilterss[0]
			visit(filters[0].Value, filters[1:])
		}
	})
}
