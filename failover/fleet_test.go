package failover

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/internal/journal"
	"github.com/twinring/twinring/internal/redistier"
)

func TestAnAnnouncementOfVersion1SaysWhichTiersAClientWrites(t *testing.T) {
	const golden = "the layout\nmaster+backup+redis \nmaster a:\nmaster+redis a:b:"
	cfg := Config{Layout: "the layout", Rules: map[string]*Rule{"": {Backup: true, Redis: true}, "a:": {}, "a:b:": {Redis: true}}}
	assert.Equal(t, golden, cfg.announcement(cfg.Layout))

	f := new(fleet).next(journal.News{Others: map[string]time.Time{golden: time.Now()}}, cfg.Layout, false)
	f = f.next(journal.News{Others: map[string]time.Time{}}, cfg.Layout, false) // Redis has lost it
	assert.NoError(t, f.obstacle(false))
	for key, want := range map[string][2]bool{"k": {true, true}, "a:k": {false, false}, "a:b:k": {false, true}} {
		assert.Equal(t, want, [2]bool{f.writes(key, Backup), f.writes(key, Redis)}, key)
	}
}

func TestAnAnnouncementSaysWhichKeysAClientKeepsLocally(t *testing.T) {
	const golden = "the layout\nmaster \nmaster+redis+local a:"
	cfg := Config{Rules: map[string]*Rule{"": {}, "a:": {Redis: true, LocalTTL: time.Second}}}
	assert.Equal(t, golden, cfg.announcement("the layout"))

	f := new(fleet).next(journal.News{Others: map[string]time.Time{golden: time.Now()}}, "the layout", false)
	assert.True(t, f.keepsLocally("a:k") && f.writes("a:k", Redis))
	assert.False(t, f.keepsLocally("k"))
}

func TestClientsThatFollowMovesAgreeWhateverTheyHaveAnnounced(t *testing.T) {
	const golden = "another layout\nshared\nmaster "
	cfg := Config{Membership: &Membership{}, Redis: &redistier.Config{}, Rules: map[string]*Rule{"": {}}}
	assert.Equal(t, golden, cfg.announcement("another layout"))

	news := journal.News{Others: map[string]time.Time{golden: time.Now()}}
	assert.NoError(t, new(fleet).next(news, "the layout", true).obstacle(false))
	assert.ErrorIs(t, new(fleet).next(news, "the layout", false).obstacle(false), errLayoutsDiffer)
}
