package soak

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/twinring/twinring/integration/internal/history"
	"github.com/twinring/twinring/internal/testcluster"
)

const (
	seats    = 4
	ringSize = 2

	timeout = history.Timeout
	bound   = history.Bound
	// patience bounds every wait. Only something broken comes near it.
	patience = time.Minute
)

// A process is a client process, seen from the outside.
type process struct {
	id      int
	life    history.Life
	cmd     *exec.Cmd
	input   io.Closer
	orders  *gob.Encoder
	reports chan report // closed when its output ends
}

// A seat's links outlast the processes that use them.
type seat struct {
	links [history.NodeCount]testcluster.Link
	*process
}

func startProcess(b briefing, rec *history.Recorder) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	life := history.Life{Seat: b.Seat, Span: history.Span{From: b.Clock.now(), To: history.Forever}}
	p := &process{id: b.ID, life: life, cmd: exec.Command(self), reports: make(chan report, 1)}
	p.cmd.Env = append(os.Environ(), childVariable+"=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	p.cmd.Stderr = os.Stderr
	input, inErr := p.cmd.StdinPipe()
	output, outErr := p.cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, p.cmd.Start()); err != nil {
		return nil, err
	}
	p.input, p.orders = input, gob.NewEncoder(input)
	rec.SetLife(p.id, p.life)
	go p.listen(gob.NewDecoder(output), rec)
	return p, p.orders.Encode(b)
}

func (p *process) listen(output *gob.Decoder, rec *history.Recorder) {
	defer close(p.reports)
	for {
		var m message
		switch err := output.Decode(&m); {
		case err != nil:
			return
		case m.Call != nil:
			rec.Record(*m.Call)
		case m.Fault != nil:
			rec.Note(*m.Fault)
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
