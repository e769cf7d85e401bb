package failover

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/internal/journal"
)

func listWith(servers ...string) List { return List{"gomemcache", servers} }

func TestTheFirstNodesTakeTheirPositionsAndNoIDIsUsedTwice(t *testing.T) {
	first := succeed(journal.Ring{}, listWith("a:1", "a:1", "b:1"))
	assert.Equal(t, []int{0, 0, 2}, first.IDs)
	second := succeed(first, listWith("c:1", "x=B:1:5", "c:1"))
	assert.Equal(t, []int{3, 2, 3}, second.IDs)
	assert.Equal(t, []int{4, 2}, succeed(second, listWith("a:1", "b:1")).IDs)
}

func TestANodeThatChangesRingsLeavesOneBeforeItJoinsTheOther(t *testing.T) {
	m := membershipOf(Lists{listWith("a:1"), listWith("b:1", "c:1")}, nil)
	next, err := startMove(m, Lists{listWith("a:1", "c:1"), listWith("b:1")})
	require.NoError(t, err)
	assert.Equal(t, "backup", next.Moving)

	_, err = startMove(m, Lists{listWith("c:1"), listWith("b:1", "a:1")})
	assert.ErrorContains(t, err, "remove one of those first")
}

func TestAMoveThatIsCalledOffUsesUpItsIDs(t *testing.T) {
	wanted := Lists{Master: listWith("b:1")}
	joining, err := startMove(membershipOf(Lists{Master: listWith("a:1")}, nil), wanted)
	require.NoError(t, err)
	calledOff := stepTo(joining, journal.Leave)
	assert.Equal(t, []string{"master-1"}, departedIn(calledOff))

	again, err := startMove(advance(advance(calledOff)), wanted)
	require.NoError(t, err)
	assert.Equal(t, []int{2}, again.Standby.IDs)
}
