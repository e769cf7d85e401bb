package failover

import (
	"slices"
	"sync"
	"time"
)

const (
	// recentFor, in timeouts, is longer than clients take to find that they reach different processes under one name.
	recentFor = 15
	// maxRecent is more than a healing copies from one node in that time.
	maxRecent = 1 << 15
)

// recentCopies are the last that this process has made from one node. If it finds that the node's name has led
// to two processes at once, they are looked at again, since their second looks may have been misled too:
//
//  1. The master's name moves to another process. Z follows it, and deletes the key there and in the mirrors.
//  2. We still reach the old process. We copy its value to the backup, and find it there at both looks.
//  3. The new process is refilled or corrected from the backup. The deleted value stays for good.
type recentCopies struct {
	mu      sync.Mutex
	copies  []recentCopy // oldest first
	doubted bool
}

type recentCopy struct {
	key    string
	to     *replica
	digest uint64
	at     time.Time
}

func (r *recentCopies) add(c recentCopy) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.copies = append(r.copies[max(len(r.copies)-maxRecent+1, 0):], c)
}

func (r *recentCopies) doubt() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.doubted = true
}

// takeDoubted returns all the copies if they are in doubt. Otherwise it forgets those from before that time.
func (r *recentCopies) takeDoubted(before time.Time) (doubted []recentCopy) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.doubted {
		doubted, r.copies, r.doubted = r.copies, nil, false
	} else if i := slices.IndexFunc(r.copies, func(c recentCopy) bool { return c.at.After(before) }); i >= 0 {
		r.copies = r.copies[i:]
	} else {
		r.copies = nil
	}
	return doubted
}
