package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDoctorNamesANodeThatWouldJoinUnderASecondAddress(t *testing.T) {
	t.Parallel()
	p := newResizable(t)
	alias, err := p.Master[0].Link()
	require.NoError(t, err)
	after := append(p.masters(0), alias.Addr())
	old := p.startShared(p.masters(0))
	p.startShared(after)
	require.NoError(t, old.Close())
	awaitFinding(t, p.env("shared", after), alias.Addr()+` is master-0 \(\S+\) under another address`)
}
