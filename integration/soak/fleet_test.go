package soak

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/twinring/twinring/internal/testcluster"
)

const (
	seats = 4
	// patience bounds every wait. Only something broken comes near it.
	patience = time.Minute
)

// A recorder holds the history of the current epoch.
type recorder struct {
	mu    sync.Mutex
	calls map[[2]int]*call // by client and id
	timeline
}

func (r *recorder) record(c *call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls[[2]int{c.Client, c.ID}] = c
}

func (r *recorder) note(o outage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range r.outages {
		if p := &r.outages[i]; o.Kind == silence && p.Kind == silence && p.Node == o.Node && p.Seat == o.Seat && p.When.overlaps(o.When) {
			p.When = span{min(p.When.From, o.When.From), max(p.When.To, o.When.To)}
			return
		}
	}
	r.outages = append(r.outages, o)
}

func (r *recorder) setLife(id int, l life) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lives[id] = l
}

// take hands over the epoch, and keeps only what can bear on the next.
func (r *recorder) take(now moment) (*timeline, []*call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	tl, calls := &timeline{slices.Clone(r.outages), maps.Clone(r.lives)}, slices.Collect(maps.Values(r.calls))
	clear(r.calls)
	// A restarted node warms for minutes, so each one's latest restart stays.
	r.outages = slices.DeleteFunc(r.outages, func(o outage) bool {
		return o.When.To < now-bound && (o.Kind != kill || tl.emptied(o.Node, span{o.When.To + 1, now}))
	})
	maps.DeleteFunc(r.lives, func(_ int, l life) bool { return l.To != forever })
	return tl, calls
}

// A process is a client process, seen from the outside.
type process struct {
	id      int
	life    life
	cmd     *exec.Cmd
	input   io.Closer
	orders  *gob.Encoder
	reports chan report // closed when its output ends
}

// A seat's links outlast the processes that use them.
type seat struct {
	links [nodeCount]*testcluster.Link
	*process
}

func startProcess(b briefing, rec *recorder) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	p := &process{id: b.ID, life: life{b.Seat, span{b.Clock.now(), forever}}, cmd: exec.Command(self), reports: make(chan report, 1)}
	p.cmd.Env = append(os.Environ(), childVariable+"=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	p.cmd.Stderr = os.Stderr
	input, inErr := p.cmd.StdinPipe()
	output, outErr := p.cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, p.cmd.Start()); err != nil {
		return nil, err
	}
	p.input, p.orders = input, gob.NewEncoder(input)
	rec.setLife(p.id, p.life)
	go p.listen(gob.NewDecoder(output), rec)
	return p, p.orders.Encode(b)
}

func (p *process) listen(output *gob.Decoder, rec *recorder) {
	defer close(p.reports)
	for {
		var m message
		switch err := output.Decode(&m); {
		case err != nil:
			return
		case m.Call != nil:
			rec.record(m.Call)
		case m.Outage != nil:
			rec.note(*m.Outage)
		case m.Report != nil:
			p.reports <- *m.Report
		}
	}
}

func (p *process) ask(o order) (report, error) {
	if err := p.orders.Encode(o); err != nil {
		return report{}, fmt.Errorf("client %d has exited: %w", p.id, err)
	}
	select {
	case r, alive := <-p.reports:
		if !alive {
			return r, fmt.Errorf("client %d has exited", p.id)
		}
		return r, nil
	case <-time.After(patience):
		return report{}, fmt.Errorf("client %d hangs", p.id)
	}
}

// stop has the process close its client, and kills it if that takes longer than grace.
func (p *process) stop(grace time.Duration) error {
	if grace > 0 {
		_ = p.input.Close()
	}
	defer time.AfterFunc(grace, func() { _ = p.cmd.Process.Kill() }).Stop()
	for range p.reports { // Wait would close the pipe before it is read to its end
	}
	return p.cmd.Wait()
}
