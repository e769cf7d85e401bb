// Command twinring is the memcached sidecar and the operator's tool. It reads the
// same TWINRING_ variables as the library; run it with --help.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9/logging"
)

const description = `A memcached sidecar with failover, and the tools to look after its pool.

Every command finds the pool through the same variables as the library:

  TWINRING_MASTER     the master ring, as in cache1:11211,cache2:11211
  TWINRING_BACKUP     the backup ring (optional)
  TWINRING_REDIS_URL  Redis, as in redis://cache3:6379 (optional)

docs/reference.md lists the rest.

Exit codes: 0 all is well; 1 the command found something wrong; 2 bad arguments or settings; 3 it could not finish.`

const (
	exitOK = iota
	exitFound
	exitUsage
	exitFailed
)

var (
	// errFound ends a command that has already printed what is wrong.
	errFound       = errors.New("found something wrong")
	errInterrupted = errors.New("interrupted")
)

// A usageError is a mistake in the arguments or the settings.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

type commands struct {
	JSON bool `help:"Print JSON, one object to a line."`

	Proxy   proxyCmd   `cmd:"" help:"Serve the memcached text protocol, with failover, to programs in any language."`
	Doctor  doctorCmd  `cmd:"" help:"Check the settings and every server, and say how to mend what is wrong."`
	Stats   statsCmd   `cmd:"" help:"Show each server's state, hit rate, evictions, memory and pending repairs, and the running sweeps."`
	Explain explainCmd `cmd:"" help:"Show what each of a key's homes holds, and whether they agree."`
	Verify  verifyCmd  `cmd:"" help:"Compare the backup ring and Redis with the master ring, and repair them if asked."`
	Wait    waitCmd    `cmd:"" help:"Wait until the pool is whole, so that any one server may be lost."`
	Sync    syncCmd    `cmd:"" help:"Give one tier the items that it lacks and another has."`
	Readmit readmitCmd `cmd:"" help:"Empty a node that is overflowed or suspect, so that clients read it again without a sweep."`
	Version versionCmd `cmd:"" help:"Print the version."`
}

func main() { os.Exit(exitCode(run(os.Args[1:]))) }

func run(args []string) error {
	logging.Disable() // the client reports Redis's faults once, where go-redis would at each dial
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // so that a second signal ends the process at once

	var cli commands
	parser, err := kong.New(&cli, kong.Name("twinring"), kong.Description(description),
		kong.BindTo(ctx, (*context.Context)(nil)), kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 100}))
	if err != nil {
		return err
	}
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if err != nil {
		return usagef("%w (see --help)", err)
	}
	return command.Run(output{json: cli.JSON})
}

func exitCode(err error) int {
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, errFound):
		return exitFound
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		warn("%s", strings.ReplaceAll(line, "twinring: ", ""))
	}
	if errors.As(err, new(usageError)) {
		return exitUsage
	}
	return exitFailed
}
