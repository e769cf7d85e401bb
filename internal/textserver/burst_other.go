//go:build !unix

package textserver

func (*socket) serveBurst([]byte) {}
