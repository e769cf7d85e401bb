package rig

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Setting reads an environment variable that tunes a test.
func Setting[T any](t testing.TB, name string, fallback T, parse func(string) (T, error)) T {
	t.Helper()
	text := strings.ToLower(strings.TrimSpace(os.Getenv(name)))
	if text == "" {
		return fallback
	}
	value, err := parse(text)
	require.NoError(t, err, name)
	return value
}
