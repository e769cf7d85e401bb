package failover

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/twinring/twinring/internal/journal"
)

func TestAClientThatJoinsDuringAMoveIsNotLeftBehindWhenThatIsCalledOff(t *testing.T) {
	joined := &journal.Membership{Phase: journal.Ready, Step: 4, Acked: 3}
	calledOff := stepTo(joined, journal.Leave)
	assert.True(t, hasKeptUp(joined, calledOff, 0))
	assert.False(t, hasKeptUp(joined, advance(joined), 0))
	assert.False(t, hasKeptUp(joined, advance(calledOff), joined.Step))
	assert.True(t, hasKeptUp(joined, advance(joined), joined.Step))
}
