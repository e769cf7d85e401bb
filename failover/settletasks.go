package failover

import (
	"math"
	"slices"
	"sync"
	"time"
)

// A task is the work that waits for one server: the read-back of the writes that a source took,
// or the settling of those with one backup. Tasks run side by side, so a slow server delays no other's keys.
type task struct {
	server    *replica
	readsBack bool
}

// maxTasks is how many may settle the writes with one backup at a time.
const maxTasks = 8

// start runs work in the background, unless limit such tasks are running.
func (s *settler) start(running *sync.WaitGroup, t task, limit int, work func()) (started bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.busy[t] >= limit {
		return false
	}
	s.busy[t]++
	running.Go(func() {
		work()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.busy[t]--; s.busy[t] == 0 {
			delete(s.busy, t)
		}
	})
	return true
}

// settleAll starts to settle the writes that are ready.
func (s *settler) settleAll(running *sync.WaitGroup, dueBy time.Time, ready func(*unsettled) bool) {
	taken, finished := s.queue.take(dueBy, ready)
	if len(taken) == 0 {
		finished()
		return
	}
	tasks := new(sync.WaitGroup)
	defer running.Go(func() {
		tasks.Wait()
		finished()
	})
	for source, writes := range taken {
		s.start(tasks, task{source, true}, math.MaxInt, func() {
			for some := range slices.Chunk(writes, readBackKeys) {
				s.repeatAfterSwitch(some)
				overtaken := s.readBack(some)
				s.queue.done(len(some) - len(overtaken))
				s.settleByBackup(tasks, overtaken)
			}
		})
	}
}

func (s *settler) settleByBackup(running *sync.WaitGroup, overtaken []*unsettled) {
	byBackup := make(map[*replica][]*unsettled)
	for _, w := range overtaken {
		backup := w.source
		if rt, err := s.route(w.key); err == nil {
			backup = rt.homes[rt.nRings-1]
		}
		byBackup[backup] = append(byBackup[backup], w)
	}
	for backup, writes := range byBackup {
		if !s.start(running, task{server: backup}, maxTasks, func() { s.settle(writes); s.queue.done(len(writes)) }) {
			for _, w := range writes {
				s.retryLater(w)
			}
			s.queue.done(len(writes))
		}
	}
}
