package spool

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func keyN(i int) string { return strings.Repeat("k", 200) + strconv.Itoa(i) }

func TestEachKeyComesBackOnceInItsPart(t *testing.T) {
	const keys = 30_000
	var s Spool
	defer s.Close()
	for i := range keys * 2 {
		require.NoError(t, s.Add(keyN(i%keys)))
	}
	require.NotNil(t, s.file)
	seen := make(map[string]int)
	for part := range Parts {
		some, err := s.Part(part)
		require.NoError(t, err)
		assert.True(t, slices.IsSorted(some))
		assert.Len(t, some, s.Count(part)/2)
		for _, key := range some {
			seen[key] = part
		}
	}
	for i := range keys {
		require.Equal(t, PartOf(keyN(i)), seen[keyN(i)])
	}
	assert.Equal(t, 867, PartOf("k"), "checkpoints in Redis count on this")
}

func TestOnlyAVeryLongListNeedsATemporaryFile(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	var s Spool
	added := 0
	var err error
	for ; err == nil; added++ {
		if err = s.Add(keyN(added)); added == 100_000 {
			keys, err := s.Part(PartOf(keyN(0)))
			require.NoError(t, err)
			assert.Contains(t, keys, keyN(0))
			assert.Len(t, keys, s.Count(PartOf(keyN(0))))
		}
	}
	assert.InDelta(t, 66<<20/207, added, 10_000)
	assert.ErrorContains(t, err, "TMPDIR")
}
