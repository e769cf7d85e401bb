//go:build linux && (amd64 || arm64) && !race

package rawconn

func (*transfer) noteAccess() {}
