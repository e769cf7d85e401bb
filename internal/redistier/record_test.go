package redistier

import (
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRecordFormat1(t *testing.T) {
	const noLease = "0000000000000000" + "0000000000000000"
	written := time.Unix(0, 0x1122334455667788)
	for golden, record := range map[string]Record{
		"01" + "03" + "0000002a" + "1122334455667788" + "000001a3185c5000" + noLease + "6869": {
			Value: []byte("hi"), Flags: 42, Written: written, Expires: time.UnixMilli(1_800_000_000_000), Strict: true,
		},
		"01" + "01" + "00000000" + "1122334455667788" + "0000000000000000" + noLease: {Value: []byte{}, Written: written},
	} {
		stored, err := hex.DecodeString(golden)
		require.NoError(t, err)
		assert.Equal(t, stored, record.encode())
		assert.Equal(t, &record, decode(stored))

		stored[0] = 2
		assert.Nil(t, decode(stored), "another version is not guessed at")
	}
	assert.Nil(t, decode([]byte("\x01\x01short")))
}

func TestARecordAlwaysHasALife(t *testing.T) {
	now := time.Now()
	for want, record := range map[time.Duration]Record{
		time.Hour:        {Written: now, Expires: now.Add(time.Minute)},
		2 * time.Hour:    {Written: now, Expires: now.Add(2 * time.Hour)},
		time.Minute:      {Written: now, Expires: now.Add(time.Minute), Strict: true},
		time.Millisecond: {Written: now, Expires: now.Add(-time.Minute), Strict: true},
	} {
		assert.Equal(t, want.Milliseconds(), record.life(time.Hour))
	}
	assert.Equal(t, time.Hour.Milliseconds(), (&Record{Written: now, Strict: true}).life(time.Hour))
}
