package resize

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/integration/internal/rig"
	"github.com/twinring/twinring/internal/testcluster"
)

// serviceVariable turns the test binary into a service: a client that makes the calls which come on its
// standard input. So the calls are made by many processes, and judged by one.
const serviceVariable = "RESIZE_TEST_SERVICE"

// Call and Reply are exported for net/rpc.
type (
	Call  struct{ Verb, Key, Value string }
	Reply struct {
		Value  string
		Source client.Source
		// Refused is a miss, or an Add of a key that is there.
		Refused bool
	}
)

type service struct{ client *client.Client }

func (s service) Do(call Call, reply *Reply) (err error) {
	switch ctx := context.Background(); call.Verb {
	case "get":
		var got client.Result
		got, err = s.client.Get(ctx, call.Key)
		reply.Value, reply.Source = string(got.Value), got.Source
	case "set":
		err = s.client.Set(ctx, item(call.Key, call.Value))
	case "add":
		err = s.client.Add(ctx, item(call.Key, call.Value))
	case "delete":
		err = s.client.Delete(ctx, call.Key)
	case "increment":
		var n uint64
		n, err = s.client.Increment(ctx, call.Key, 1)
		reply.Value = strconv.FormatUint(n, 10)
	case "epoch":
		reply.Value = strconv.FormatUint(s.client.Stats().Move.Epoch, 10)
	default:
		err = fmt.Errorf("no call is named %q", call.Verb)
	}
	if reply.Refused = errors.Is(err, memcache.ErrCacheMiss) || errors.Is(err, memcache.ErrNotStored); reply.Refused {
		return nil
	}
	return err
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

func runService() error {
	logging.Disable()
	c, err := client.FromEnv()
	if err != nil {
		return err
	}
	server := rpc.NewServer()
	if err = server.RegisterName("service", service{c}); err == nil {
		server.ServeConn(pipes{os.Stdin, os.Stdout})
	}
	return errors.Join(err, c.Close())
}

// A process is a running service.
type process struct {
	rpc   *rpc.Client
	calls sync.WaitGroup
	stop  func()
}

func startProcess(t *testing.T, r *rig.Rig, l lists) *process {
	t.Helper()
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = slices.Concat(r.Env(), []string{
		serviceVariable + "=1", "GORACE=atexit_sleep_ms=0", "GOCOVERDIR=" + os.Getenv("GOCOVERDIR"),
		"TWINRING_MEMBERSHIP=shared", "TWINRING_TIMEOUT=" + timeout.String(), "TWINRING_MOVE_AFTER=" + moveAfter.String(),
		"TWINRING_MASTER=" + strings.Join(testcluster.Addrs(l.master), ","), "TWINRING_BACKUP=" + strings.Join(testcluster.Addrs(l.backup), ","),
	}), t.Output()
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	p := &process{rpc: rpc.NewClient(pipes{out, in})}
	p.stop = sync.OnceFunc(func() {
		p.calls.Wait()
		assert.NoError(t, errors.Join(p.rpc.Close(), cmd.Wait()))
	})
	t.Cleanup(p.stop)
	await(t, "the process to have the pool's lists", func() bool {
		var epoch Reply
		require.NoError(t, p.rpc.Call("service.Do", Call{Verb: "epoch"}, &epoch))
		return epoch.Value != "0"
	})
	return p
}

// A fleet is three processes behind a load balancer.
type fleet struct {
	mu        sync.Mutex
	processes [3]*process
	turn      int
}

// deploy starts each new process before it drains and stops an old one.
func (f *fleet) deploy(t *testing.T, r *rig.Rig, l lists) {
	t.Helper()
	for i := range f.processes {
		next := startProcess(t, r, l)
		f.mu.Lock()
		old := f.processes[i]
		f.processes[i] = next
		f.mu.Unlock()
		if old != nil {
			old.stop()
		}
	}
}

// do gives the call to the next process in turn.
func (f *fleet) do(call Call) (reply Reply, err error) {
	f.mu.Lock()
	f.turn++
	p := f.processes[f.turn%len(f.processes)]
	p.calls.Add(1)
	f.mu.Unlock()
	defer p.calls.Done()
	err = p.rpc.Call("service.Do", call, &reply)
	return reply, err
}
