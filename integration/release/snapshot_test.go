package release

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/cespare/xxhash/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

const journalPrefix = "twinring:j1:{twinring}:"

// A snapshot is what the released code stored, without the TTLs.
type snapshot struct {
	// Items were in the master, and the next three in Redis.
	Items      map[string]item               `json:",omitempty"`
	Strings    map[string][]byte             `json:",omitempty"`
	Hashes     map[string]map[string]string  `json:",omitempty"`
	SortedSets map[string]map[string]float64 `json:",omitempty"`
	Cookies    string                        `json:",omitempty"`
}

type item struct {
	Flags uint32
	Value []byte
}

func snapshotPath(name string) string { return "testdata/" + name + ".json" }

// readSnapshot can replace text in the file, for the ids of servers that are long gone.
func readSnapshot(t *testing.T, name string, oldNew ...string) (s snapshot) {
	t.Helper()
	text, err := os.ReadFile(snapshotPath(name))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal([]byte(strings.NewReplacer(oldNew...).Replace(string(text))), &s))
	return s
}

func (s snapshot) restore(t *testing.T, r *rig.Rig) {
	t.Helper()
	ctx, rdb, master := t.Context(), r.PlainRedis(), r.Plain(r.Master[0])
	for key, item := range s.Items {
		require.NoError(t, master.Set(&memcache.Item{Key: key, Flags: item.Flags, Value: item.Value}))
	}
	for key, value := range s.Strings {
		require.NoError(t, rdb.Set(ctx, key, value, 0).Err())
	}
	for key, fields := range s.Hashes {
		require.NoError(t, rdb.HSet(ctx, key, fields).Err())
	}
	for key, members := range s.SortedSets {
		for member, score := range members {
			require.NoError(t, rdb.ZAdd(ctx, key, redis.Z{Member: member, Score: score}).Err())
		}
	}
}

// restoreRecords moves the records' times, so that they were written age ago
// whatever today's date is.
func restoreRecords(t *testing.T, r *rig.Rig, age time.Duration) {
	t.Helper()
	const writeTime, expiry, leaseDeadline = 6, 14, 30 // offsets, as in docs/formats.md
	s := readSnapshot(t, "record1")
	captured := time.Unix(0, int64(binary.BigEndian.Uint64(s.Strings["twinring:v:lasting"][writeTime:])))
	shift := time.Since(captured) - age
	for _, record := range s.Strings {
		for offset, unit := range map[int]time.Duration{writeTime: time.Nanosecond, expiry: time.Millisecond, leaseDeadline: time.Millisecond} {
			if stored := binary.BigEndian.Uint64(record[offset:]); stored != 0 {
				binary.BigEndian.PutUint64(record[offset:], stored+uint64(shift/unit))
			}
		}
	}
	s.restore(t, r)
}

// restoreJournal makes the journal name r's nodes where it named those of its own pool.
func restoreJournal(t *testing.T, r *rig.Rig, name string) {
	t.Helper()
	summary := readSnapshot(t, name).Hashes[journalPrefix+"summary"]
	readSnapshot(t, name, summary["seen:master-0"], incarnation(t, r.Master[0]), summary["seen:backup-0"], incarnation(t, r.Backup[0])).restore(t, r)
}

// incarnation works out a node's id as the release does, in hex.
func incarnation(t *testing.T, s *testcluster.Server) string {
	t.Helper()
	conn, err := net.Dial("tcp", s.Addr())
	require.NoError(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "stats\r\nquit\r\n")
	stats := make(map[string]int64)
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		if words := strings.Fields(lines.Text()); len(words) == 3 {
			stats[words[1]], _ = strconv.ParseInt(words[2], 10, 64)
		}
	}
	return strconv.FormatUint(xxhash.Sum64String(fmt.Sprintf("%d %d", stats["pid"], stats["time"]-stats["uptime"])), 16)
}

func replicationID(t *testing.T, r *rig.Rig) string {
	t.Helper()
	match := regexp.MustCompile(`master_replid:(\w{40})`).FindStringSubmatch(r.PlainRedis().Info(t.Context(), "replication").Val())
	require.NotNil(t, match)
	return match[1]
}
