package main

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/clienttest"
)

func TestLoadsOnceAndLosesNoUpdate(t *testing.T) {
	for tier, fault := range map[string]func(*clienttest.Pool){
		"master": func(*clienttest.Pool) {},
		"backup": func(pool *clienttest.Pool) { pool.Master.Freeze() },
	} {
		synctest.Test(t, func(t *testing.T) {
			c, pool := clienttest.New(t)
			fault(pool)
			var out strings.Builder
			require.NoError(t, run(t.Context(), c, &out))
			assert.Equal(t, `20 callers fetched at once; database queries: 1
the next got "user seven" from `+tier+` (stale: false)
user 8 does not exist
20 callers added 5 points each; total: 100
`, out.String())
		})
	}
}
