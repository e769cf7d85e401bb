package marker

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFormat1(t *testing.T) {
	for kind, golden := range map[Kind]string{
		Lease: "789cf3d3030000cc007d" + "01" + "4c" + "0102030405060708",
		NoRow: "789cf3d3030000cc007d" + "01" + "4e" + "0102030405060708",
	} {
		stored, err := hex.DecodeString(golden)
		require.NoError(t, err)
		assert.Equal(t, stored, New(kind, 0x0102030405060708))
		gotKind, id := Parse(0x5009, stored)
		assert.Equal(t, kind, gotKind)
		assert.EqualValues(t, 0x0102030405060708, id)
	}
}

func TestOnlyFlagsAndBodyTogetherMakeAMarker(t *testing.T) {
	body := New(NoRow, 1)
	for name, kind := range map[string]Kind{
		"other flags": kindOf(0, body),
		"short":       kindOf(Flags, body[:len(body)-1]),
		"other body":  kindOf(Flags, make([]byte, len(body))),
	} {
		assert.Equal(t, None, kind, name)
	}
	body[len(prefix)] = 2
	assert.Equal(t, Lease, kindOf(Flags, body), "a later version is never served")
}

func kindOf(flags uint32, value []byte) Kind {
	kind, _ := Parse(flags, value)
	return kind
}
