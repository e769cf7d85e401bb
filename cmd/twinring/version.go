package main

import (
	"cmp"
	"io"
	"runtime"
	"runtime/debug"
)

// release is set with -ldflags=-X by builds that cannot see git, as in Docker.
var release string

func version() string {
	var stamped string
	if info, ok := debug.ReadBuildInfo(); ok {
		stamped = info.Main.Version
	}
	return cmp.Or(release, stamped, "(devel)")
}

type versionCmd struct{}

func (versionCmd) Run(out output) error {
	return out.print(versionReport{version(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH})
}

type versionReport struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func (r versionReport) writeText(w io.Writer) {
	linef(w, "twinring %s (%s, %s)", r.Version, r.Go, r.Platform)
}
