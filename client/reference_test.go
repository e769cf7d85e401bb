package client

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/guard"
	"github.com/twinring/twinring/internal/redistier"
)

func captures(t *testing.T, path, pattern string) (found []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
		found = append(found, match[1])
	}
	return found
}

// referenceTable returns the cells of the table whose first heading is given.
func referenceTable(t *testing.T, heading string) (rows [][]string) {
	t.Helper()
	bodies := captures(t, "../docs/reference.md", `(?m)^\| `+heading+` \|.*\n.*\n((?:\|.*\n)+)`)
	require.Len(t, bodies, 1)
	for line := range strings.Lines(bodies[0]) {
		rows = append(rows, strings.Split(line, "|")[1:])
	}
	return rows
}

// codeIn returns the distinct pieces of code in a column.
func codeIn(rows [][]string, column int) (names []string) {
	for _, row := range rows {
		for _, code := range regexp.MustCompile("`[^`]+`").FindAllString(row[column], -1) {
			names = append(names, strings.Trim(code, "`"))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func exportedFields[T any](prefix string) (names []string) {
	for field := range reflect.TypeFor[T]().Fields() {
		if field.IsExported() {
			names = append(names, prefix+field.Name)
		}
	}
	return names
}

func TestTheReferenceListsEveryVariable(t *testing.T) {
	names := []string{policyPrefix + "<NAME>"}
	for name := range new(Config).variables(&tlsSettings{}, &tlsSettings{}) {
		names = append(names, envPrefix+name)
	}
	rows := referenceTable(t, "Variable")
	assert.ElementsMatch(t, names, codeIn(rows, 0))
	assert.ElementsMatch(t, exportedFields[Config](""), codeIn(rows, 1))
}

func TestTheReferencesDefaultsAreTheRealOnes(t *testing.T) {
	var typed []string
	for i, rows := 0, referenceTable(t, "Variable"); i < len(rows); i++ {
		if name, value := codeIn(rows[i:i+1], 0), codeIn(rows[i:i+1], 2); len(name) == 1 && len(value) == 1 {
			typed = append(typed, name[0]+"="+value[0])
		}
	}
	require.NotEmpty(t, typed)
	onlyVariables(t, typed...)
	got, err := ConfigFromEnv()
	require.NoError(t, err)
	want := Config{}.withDefaults()
	want.Dial, want.usualDial, want.Logger = nil, false, nil
	assert.Equal(t, want, got)
}

func TestTheReferenceListsEveryPolicyOption(t *testing.T) {
	rows := referenceTable(t, "Option")
	assert.ElementsMatch(t, slices.Collect(maps.Keys(new(Policy).options())), codeIn(rows, 0))
	fields := slices.DeleteFunc(exportedFields[Policy](""), func(name string) bool { return name == "Origin" })
	assert.ElementsMatch(t, append(fields, exportedFields[guard.Limits]("Origin.")...), codeIn(rows, 1))
}

func TestTheReferencesExamplesAreAccepted(t *testing.T) {
	assert.ElementsMatch(t, redistier.QueryOptions(), codeIn(referenceTable(t, "Query option"), 0))
	for _, url := range codeIn(referenceTable(t, "Form"), 0) {
		assert.NoError(t, startFromVariables(t, "TWINRING_REDIS_URL="+url), url)
	}
	for _, path := range []string{"../docs/reference.md", "../.env.example"} {
		settings := captures(t, path, `(?m)^[ #]*(TWINRING_\w+=.*)`)
		require.NotEmpty(t, settings)
		require.NoError(t, startFromVariables(t, settings...), path)
		cfg, _ := ConfigFromEnv()
		assert.Empty(t, cfg.unknown, path)
	}
}

func TestTheReferenceListsEveryError(t *testing.T) {
	names := []string{"memcache.ErrCacheMiss", "memcache.ErrNotStored", "memcache.ErrCASConflict", "memcache.ErrMalformedKey"}
	for _, pkg := range []string{"client", "guard"} {
		files, err := filepath.Glob("../" + pkg + "/*.go")
		require.NoError(t, err)
		for _, file := range files {
			for _, name := range captures(t, file, `(?m)^(?:var |\t)(Err[A-Z]\w*) += `) {
				names = append(names, pkg+"."+name)
			}
			for _, name := range captures(t, file, `(?m)^type ([A-Z]\w*Error) struct`) {
				names = append(names, "*"+pkg+"."+name)
			}
		}
	}
	assert.ElementsMatch(t, names, codeIn(referenceTable(t, "Error"), 0))
}
