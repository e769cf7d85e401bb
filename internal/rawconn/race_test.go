//go:build linux && (amd64 || arm64) && race

package rawconn

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// The race would fail this test, so it happens in a child process.
func TestTheRaceDetectorSeesWhatAReadWrites(t *testing.T) {
	const inChild = "RAWCONN_RACE"
	if os.Getenv(inChild) == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), inChild+"=1")
		output, _ := child.CombinedOutput()
		assert.Contains(t, string(output), "DATA RACE")
		return
	}
	near, far := connect(t, "tcp")
	_, _ = far.Write([]byte("x"))
	buf := make([]byte, 1)
	go func() { _, _ = Wrap(near).Read(buf) }()
	time.Sleep(100 * time.Millisecond)
	t.Log(buf[0])
}
