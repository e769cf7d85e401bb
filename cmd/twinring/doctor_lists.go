package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/twinring/twinring/client"
)

// checkLists compares the lists of this command, of the live clients, and of the pool if it shares them.
func (d *diagnosis) checkLists(ctx context.Context, p *pool) {
	subject := "namespace " + p.cfg.Namespace
	own, inUse, err := p.admin.Layouts(ctx)
	if err == nil {
		d.Lists, err = p.admin.SharedLists(ctx)
	}
	if err != nil {
		d.warning("layouts-unknown", "redis", "The other clients' rings could not be read: "+err.Error(), remedy(err.Error()))
	}
	if obstacle := p.admin.SweepObstacle(); obstacle != nil {
		d.warning("no-sweeps", subject, "Nothing is swept or kept warm unasked (P8): "+obstacle.Error()+".",
			"Give every client the same release and the same rings. Sweeps start two minutes after the last other one has gone.")
	}
	fix := "Give every client the same lists, spelt alike, and the same placement. Give each separate pool its own TWINRING_NAMESPACE. To change the lists safely, see docs/resizing.md."
	if strings.Contains(strings.Join(slices.Concat(p.cfg.Master, p.cfg.Backup), ""), "+") {
		fix = "A client with fixed lists looks them up only when it starts, and the answer may have changed since. See docs/resizing.md."
	}
	for _, layout := range inUse {
		if layout != own {
			d.problem("layouts-differ", subject, fmt.Sprintf("In the last two minutes a client used [%s], but here it is [%s].", layout, own), fix)
		}
	}
	if d.Lists != nil {
		d.checkSharedLists(p, subject)
	}
}

func (d *diagnosis) checkSharedLists(p *pool, subject string) {
	lists := d.Lists
	hasMoved := lists.Epoch > 1 || lists.Ring != 0
	if len(lists.Fixed) > 0 && hasMoved {
		d.problem("cannot-follow", subject, "The pool's lists have moved or are moving, and a client that is `fixed` or of the first release is live. It names the nodes by their positions, which the others no longer do, so old values can be served.",
			"Stop it, or give it TWINRING_MEMBERSHIP=shared. To return to fixed lists, follow \"The way back\" in docs/resizing.md.")
	}
	switch wanted := p.admin.WantedLayout(); {
	case p.cfg.Membership != client.SharedMembership:
		d.warning("lists-are-shared", subject, fmt.Sprintf("Redis holds the pool's lists, [%s], but here they are fixed.", lists.Lists),
			"Set TWINRING_MEMBERSHIP=shared. If the pool has gone back to fixed lists, finish \"The way back\" in docs/resizing.md.")
	case wanted != lists.Lists.String() && !lists.Unsettled():
		d.warning("other-lists", subject, fmt.Sprintf("The pool uses [%s], and no client wants to change that, but here the settings give [%s].", lists.Lists, wanted),
			"Deploy these settings to every client, or run this command with the clients' own.")
	}
	if lists.Unsettled() {
		d.warning("moving", subject, describeMove(lists)+".", "Keep the nodes of both lists running until `twinring wait` returns.")
	}
	for _, reason := range lists.WaitingFor {
		d.warning("move-waits", subject, "The move is waiting: "+reason+".", "If that lasts, see \"What holds a move up\" in docs/resizing.md.")
	}
}

func describeMove(lists *client.SharedLists) string {
	if lists.Ring == 0 {
		return fmt.Sprintf("Other lists are wanted by %d of %s, and no move has started yet", lists.Wanting, english.Plural(lists.Clients, "live client", ""))
	}
	phases := client.MovePhases()
	return fmt.Sprintf("The %s ring is moving, in phase %d of %d (%s)", lists.Ring, slices.Index(phases, lists.Phase), len(phases)-1, lists.Phase)
}
