package sidecar

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

// Pipelines leave out only what docs/sidecar.md lists as different, and replies are compared whole, but for:
//   - cas ids, which are numbered as they first appear, so that two are equal on one side if they are on the other;
//   - remaining times, which are rounded to 100 s;
//   - a key that is given back in base64, which is decoded, since memcached goes by how the item was last stored;
//   - the words after CLIENT_ERROR in reply to a meta command.
func TestRandomPipelinesAreAnsweredAsByMemcached(t *testing.T) {
	for name, p := range map[string]struct {
		command  func(*generator) string
		quit     string
		describe func(replies string, ids *casIDs) []string
	}{
		"classic": {(*generator).classic, "quit\r\n", describeText},
		"meta":    {(*generator).meta, "quit\r\n", describeMeta},
		"binary":  {(*generator).binary, packet(0x07, 0, 0, "", "", ""), describeBinary},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			memcached := testcluster.New(t, testcluster.Options{Masters: 1}).Master[0].Addr()
			sidecar, _ := serve(t, rig.New(t, testcluster.Standard()), client.ServeOptions{})
			first, ids := rig.Setting(t, "DIFFERENTIAL_SEED", 1, strconv.Atoi), map[string]*casIDs{memcached: {}, sidecar: {}}
			for seed := first; seed < first+rig.Setting(t, "DIFFERENTIAL_SEEDS", 60, strconv.Atoi); seed++ {
				run := func(addr string) (pipeline string, replies []string) {
					g := &generator{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), tokens: tokensAt(t, addr)}
					for range 1 + g.IntN(60) {
						pipeline += p.command(g)
					}
					return pipeline, p.describe(exchange(t, addr, pipeline+p.quit), ids[addr])
				}
				pipeline, want := run(memcached)
				_, got := run(sidecar)
				require.Equal(t, want, got, "DIFFERENTIAL_SEED=%d sent %q", first, shorten(pipeline))
			}
		})
	}
}

func shorten(text string) string { return strings.ReplaceAll(text, strings.Repeat("v", 1000), "<1K>") }

func tokensAt(t *testing.T, addr string) map[string]uint64 {
	tokens, items := make(map[string]uint64), shorten(ask(t, addr, "gets "+strings.Join(keys(), " ")+"|"))
	for _, found := range regexp.MustCompile(`VALUE (\S+) \d+ \d+ (\d+)`).FindAllStringSubmatch(items, -1) {
		tokens[found[1]], _ = strconv.ParseUint(found[2], 10, 64)
	}
	return tokens
}

type casIDs map[string]int

func (ids *casIDs) name(id string) string {
	if id == "0" {
		return id
	}
	if (*ids)[id] == 0 {
		(*ids)[id] = len(*ids) + 1
	}
	return fmt.Sprint("#", (*ids)[id])
}

// describeText relies on no value having a line that looks like an item's first.
func describeText(replies string, ids *casIDs) []string {
	lines := strings.Split(shorten(replies), "\r\n")
	for i, line := range lines {
		if words := strings.Fields(line); len(words) == 5 && words[0] == "VALUE" {
			lines[i] = strings.Join(words[:4], " ") + " " + ids.name(words[4])
		}
	}
	return lines
}

func describeMeta(replies string, ids *casIDs) []string {
	lines := strings.Split(shorten(replies), "\r\n")
	for i, line := range lines {
		words := strings.Split(line, " ")
		if words[0] == "CLIENT_ERROR" {
			words = words[:1]
		}
		if j := slices.Index(words, "b"); j > 0 {
			key, _ := base64.StdEncoding.DecodeString(words[j-1][1:])
			words = slices.Replace(words, j-1, j+1, "k"+string(key))
		}
		for j := 1; j < len(words); j++ {
			if id, ok := strings.CutPrefix(words[j], "c"); ok {
				words[j] = "c" + ids.name(id)
			} else if seconds, err := strconv.Atoi(strings.TrimPrefix(words[j], "t")); err == nil && words[j][0] == 't' && seconds > 0 {
				words[j] = fmt.Sprint("t", (seconds+99)/100*100)
			}
		}
		lines[i] = strings.Join(words, " ")
	}
	return lines
}

func describeBinary(replies string, ids *casIDs) (packets []string) {
	for rest := []byte(replies); len(rest) > 0; {
		end := 24 + binary.BigEndian.Uint32(rest[8:])
		id := ids.name(fmt.Sprint(binary.BigEndian.Uint64(rest[16:])))
		packets, rest = append(packets, fmt.Sprintf("% x cas %s %q", rest[:16], id, shorten(string(rest[24:end])))), rest[end:]
	}
	return packets
}
