package placement

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCompareNaturally(t *testing.T) {
	sorted := []string{
		"", "10.0.0.9:9211", "10.0.0.9:11211", "10.0.0.10:1", "B", "[::1]:1",
		"a", "a0", "a01", "a1", "a1a", "a01b", "a2", "a99999999999999999999", "a100000000000000000000",
		"a-1", // the run "a" ends before "a-" does, although '-' is below the digits
		"b",
	}
	for i, a := range sorted {
		for j, b := range sorted {
			assert.Equal(t, cmp.Compare(i, j), CompareNaturally(a, b), "%q and %q", a, b)
		}
	}
}
