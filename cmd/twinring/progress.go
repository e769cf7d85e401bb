package main

import (
	"fmt"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/twinring/twinring/client"
)

// A progress shows how far a sweep has come, if standard error is a terminal.
type progress struct {
	bar  *progressbar.ProgressBar
	what string
}

func (p *progress) show(s client.SweepProgress) {
	if p.bar == nil || s.What != p.what {
		p.clear()
		p.what = s.What
		p.bar = progressbar.NewOptions(1, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetVisibility(term.IsTerminal(int(os.Stderr.Fd()))),
			progressbar.OptionSetDescription(printable(s.What)), progressbar.OptionSetRenderBlankState(true),
			progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond))
	}
	// Keys come and go meanwhile, so the bar must not finish by itself.
	p.bar.ChangeMax(max(s.Total, s.Done) + 1)
	_ = p.bar.Set(s.Done)
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
		p.bar = nil
	}
}

func describeSweep(s client.SweepProgress) string {
	if s.Total == 0 {
		return s.What + ", listing keys"
	}
	return fmt.Sprintf("%s, %d of %d keys (%d%%)", s.What, s.Done, s.Total, 100*s.Done/s.Total)
}
