package stock

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"maps"
	"slices"
	"strings"
)

// Enter puts a candidate into the item's draw. Entering again, from any
// process, does not improve the odds. A newcomer after the draw gets [ErrDrawn].
func (s *Store) Enter(ctx context.Context, item, candidate string) error {
	if err := checkID("candidate", candidate); err != nil {
		return err
	}
	return s.change(ctx, enterScript, item, candidate)
}

// Draw closes the item's draw and shuffles its candidates, every order being
// equally likely. The winners are the first of them, one for each unit that
// remained; the runners-up are next in line. Later calls, from any process,
// return the same lists.
//
// Draw reserves nothing. [Store.Sell] to the winners, then to the runners-up
// until [ErrSoldOut], with the candidate as the order id.
func (s *Store) Draw(ctx context.Context, item string) (winners, runnersUp []string, err error) {
	draw, err := s.runReplicated(ctx, drawScript, item, rand.Text())
	if err != nil {
		return nil, nil, err
	}
	seed := draw[0]
	units, err := parseUnits(draw[1])
	if err != nil {
		return nil, nil, err
	}
	tickets, err := s.scan(ctx, item, candidateField)
	if err != nil {
		return nil, nil, err
	}
	// The seed did not exist while entries were open, so no choice of name helps.
	for candidate := range tickets {
		ticket := sha256.Sum256([]byte(seed + candidate))
		tickets[candidate] = string(ticket[:])
	}
	line := slices.SortedFunc(maps.Keys(tickets), func(a, b string) int {
		return strings.Compare(tickets[a], tickets[b])
	})
	cut := min(units, len(line))
	return line[:cut:cut], line[cut:], nil
}
