//go:build linux && (amd64 || arm64) && race

package rawconn

import (
	"runtime"
	"syscall"
	"unsafe"
)

// noteAccess tells the race detector which bytes the kernel has just touched, as package syscall would.
func (t *transfer) noteAccess() {
	if start := unsafe.Pointer(unsafe.SliceData(t.p)); t.trap == syscall.SYS_RECVFROM {
		runtime.RaceWriteRange(start, t.n)
	} else {
		runtime.RaceReadRange(start, t.n)
	}
}
