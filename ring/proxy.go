package ring

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A proxy answers SERVER_ERROR for the keys of a server behind it that has failed. Only
// those commands fail, and the node stays up for as long as any server behind it does.

const (
	// backendSamples is how many keys it takes to reach nearly any share of a proxy's servers.
	backendSamples = 16
	// recheckBackendsAfter, in timeouts, is how often a connection that sees failures looks for a live server.
	recheckBackendsAfter = 5
)

var errNoBackend = errors.New("no server behind the proxy answers")

// backendFailure returns the answer of a command that got err, or nil if the fault is the connection's.
func (c *conn) backendFailure(err error) error {
	said, ok := errors.AsType[complaintError](err)
	if !ok || c.identity.Incarnation != 0 || !strings.HasPrefix(string(said), "SERVER_ERROR") {
		return nil
	}
	c.backendFailed = true
	return fmt.Errorf("a server behind the proxy failed: %w", err)
}

func (c *conn) shouldCheckBackends(calls []*Call) bool {
	return c.identity.Proxy && (anyCommand(calls, func(cmd *Command) bool { return cmd.Verb == Ping }) ||
		c.backendFailed && time.Since(c.backendsChecked) > recheckBackendsAfter*c.socket.timeout)
}

// checkBackends reads keys from all over the proxy's ring, and fails if every read does.
func (c *conn) checkBackends() error {
	reads := make([]Command, backendSamples)
	for i := range reads {
		// The number comes first, as twemproxy's hash hardly spreads keys that differ only at the end.
		reads[i] = On(Get, strconv.Itoa(i)+":"+probeKey)
	}
	call := newCall(reads)
	c.backendFailed, c.backendsChecked = false, time.Now()
	if err := c.run([]*Call{call}); err != nil || anyOf(call.commands, (*Command).wasAnswered) {
		return err
	}
	return errNoBackend
}
