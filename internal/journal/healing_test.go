package journal

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const healingKey = "ns:j1:{ns}:healing1"

func TestAProcessRecordOfVersion1(t *testing.T) {
	a, z, rdb := pool(t, 10)
	const golden = "1f 1700000000123 ab,cd ef"
	record := Process{Address: 0x1f, Heard: time.UnixMilli(1700000000123), Believed: []uint64{0xab, 0xcd}, Former: []uint64{0xef}}
	require.True(t, a.journal.Succeed(t.Context(), Succession{List: a, New: record}))
	assert.Equal(t, golden, rdb.HGet(t.Context(), summaryKey, "proc1:master-0").Val())
	assert.False(t, z.journal.Succeed(t.Context(), Succession{List: z, New: Process{Address: 2}}), "z has not seen that record")

	refresh(t, z)
	record.text = golden
	assert.Equal(t, record, z.Process())
	rdb.HSet(t.Context(), healingKey, "heard:master-0", "1700000009000")
	asked, err := z.AskProcess(t.Context())
	require.NoError(t, err)
	assert.Equal(t, time.UnixMilli(1700000009000), asked.Heard)
}

func TestASuspectEntryIsAnOverflowToTheFirstRelease(t *testing.T) {
	assert.Equal(t, []string{" overflow 00ab", " refill"}, []string{SuspectKey(0xab), Refill})
	incarnation, overflowed := Entry{Key: SuspectKey(0xab)}.Overflow()
	assert.True(t, overflowed && incarnation == 0xab)
	assert.False(t, Entry{Key: " overflow 0"}.Suspect())
}

func TestTheHashOfHealingOfVersion1(t *testing.T) {
	a, z, rdb := pool(t, 10)
	lease := Lease{Name: "heal", Holder: "A", Life: time.Minute, Progress: Progress{"refilling master-0", 5, 9}, Checkpoint: Checkpoint{"master", 0xab, 7}}
	held, _, err := a.journal.Hold(lease)
	require.True(t, held, err)
	require.NoError(t, a.SetFilled(t.Context()))
	require.NoError(t, a.journal.SetVerified(t.Context(), Verification{time.Unix(1700000000, 0), 100, 3}))
	stored := rdb.HGetAll(t.Context(), healingKey).Val()
	assert.Regexp(t, `^A \d{13} 5 9 refilling master-0$`, stored["lease:heal"])
	delete(stored, "lease:heal")
	assert.Equal(t, map[string]string{"checkpoint:master": "ab 7", "filled:master-0": "1", "verified": "1700000000 100 3"}, stored)

	healing, err := z.journal.Healing(t.Context())
	require.NoError(t, err)
	assert.Equal(t, map[string]Progress{"heal": lease.Progress}, healing.Running)
	assert.True(t, healing.Filled(z))
	next := Lease{Name: "heal", Holder: "Z", Life: time.Minute, Checkpoint: Checkpoint{Name: "master"}}
	held, _, _ = z.journal.Hold(next)
	assert.False(t, held)

	rdb.HSet(t.Context(), healingKey, "lease:heal", "A 1700000000000 5 9 refilling master-0") // long over
	held, last, _ := z.journal.Hold(next)
	assert.True(t, held)
	assert.Equal(t, Checkpoint{Job: 0xab, Position: 7}, last)
}

func TestAnnouncementsOfVersion1(t *testing.T) {
	a, z, rdb := pool(t, 10)
	now := float64(time.Now().Unix())
	rdb.ZAdd(t.Context(), "ns:j1:{ns}:layouts", redis.Z{Score: now, Member: "live"}, redis.Z{Score: now - 200, Member: "gone"})
	_, err := a.journal.Announce(t.Context(), Announcement{Text: "a's"})
	require.NoError(t, err)
	news, err := z.journal.Announce(t.Context(), Announcement{Text: "z's", Silent: true})
	require.NoError(t, err)
	assert.Equal(t, []string{"a's"}, rdb.ZRange(t.Context(), "ns:j1:{ns}:clients1", 0, -1).Val())
	assert.Len(t, news.Others, 1)
	assert.WithinDuration(t, time.Now(), news.Others["a's"], time.Minute)
	assert.Len(t, news.FirstRelease, 1)
	assert.Contains(t, news.FirstRelease, "live")
}
