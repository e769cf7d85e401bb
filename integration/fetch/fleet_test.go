package fetch

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/failover"
)

const (
	// originVariable turns the test binary into a process of callers.
	originVariable = "FETCH_TEST_ORIGIN"
	callersEach    = 250
)

// runCallers fetches one key from many goroutines once its input ends.
func runCallers(origin string) int {
	logging.Disable()
	c, err := client.FromEnv()
	if err != nil {
		fmt.Println(err)
		return 1
	}
	defer c.Close()
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
	pending := crowd(context.Background(), callersEach, c, "k", func(context.Context) ([]byte, error) {
		reply, err := http.Get(origin)
		if err != nil {
			return nil, err
		}
		defer reply.Body.Close()
		return io.ReadAll(reply.Body)
	})
	fmt.Println("calling")
	for _, wait := range pending {
		fmt.Printf("%s %v\n", wait().Value, wait().err)
	}
	return 0
}

type process struct {
	*exec.Cmd
	trigger io.Closer
	lines   *bufio.Scanner
}

func (p *pool) spawn(origin string) *process {
	t := p.t
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(append(os.Environ(), p.Env()...), originVariable+"="+origin, "TWINRING_TIMEOUT="+(2*timeout).String())
	cmd.Stderr = t.Output()
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	child := &process{Cmd: cmd, trigger: in, lines: bufio.NewScanner(out)}
	child.expect(t, "ready")
	return child
}

func (p *process) expect(t *testing.T, line string) {
	t.Helper()
	require.True(t, p.lines.Scan(), "the process ended")
	require.Equal(t, line, p.lines.Text())
}

func serve(t *testing.T, l *slowLoader) (url string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		value, _ := l.load(r.Context())
		_, _ = w.Write(value)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestAThousandCallersInFourProcessesCauseOneLoad(t *testing.T) {
	t.Parallel()
	inEach(t, func(t *testing.T, p *pool, o outage) {
		origin := slowly(gives("row"))
		url := serve(t, origin)
		fleet := []*process{p.spawn(url), p.spawn(url), p.spawn(url), p.spawn(url)}
		p.cause(o) // no process knows yet
		for _, child := range fleet {
			require.NoError(t, child.trigger.Close())
		}
		for _, child := range fleet {
			child.expect(t, "calling")
		}
		origin.release()
		for _, child := range fleet {
			for range callersEach {
				child.expect(t, "row <nil>")
			}
		}
		assert.EqualValues(t, 1, origin.loads.Load())
	})
}

func TestAKilledHolderDelaysOthersBySeconds(t *testing.T) {
	t.Parallel()
	inEach(t, func(t *testing.T, p *pool, o outage) {
		p.cause(o)
		stuck, c := slowly(gives("never")), p.client()
		holder := p.spawn(serve(t, stuck))
		require.NoError(t, holder.trigger.Close())
		await(t, "the holder to load", func() bool { return stuck.loads.Load() == 1 })
		waiters := crowd(t.Context(), 20, c, "k", gives("row"))
		require.Zero(t, c.Stats().Policies["default"].Loads, "the lease held no one back")

		require.NoError(t, holder.Process.Kill())
		killed := time.Now()
		for _, wait := range waiters {
			wait().is(t, "row", 0)
		}
		t.Log("answered after", time.Since(killed))
		assert.Less(t, time.Since(killed), failover.ReservationLife+3*timeout)
		assert.EqualValues(t, 1, c.Stats().Policies["default"].Loads)
	})
}

func TestALoaderSlowerThanTheLeaseIsCached(t *testing.T) {
	t.Parallel()
	inEach(t, func(t *testing.T, p *pool, o outage) {
		p.cause(o)
		a, z, slow := p.client(), p.client(), slowly(gives("row"))
		holder := slow.begin(t.Context(), t, a, "k")
		waiter := start(t.Context(), z, "k", forbidden(t))
		time.Sleep(failover.ReservationLife + 1500*time.Millisecond)
		slow.release()
		holder().is(t, "row", client.Origin)
		sources := []client.Source{o.answers()}
		if o == masterDown { // the fill can land between a poll's read of the backup and of Redis
			sources = append(sources, client.Redis)
		}
		waited := waiter()
		waited.is(t, "row", 0)
		assert.Contains(t, sources, waited.Source)
		held := p.copies("k", o)
		assert.Len(t, held, 3-int(o))
		for _, value := range held {
			assert.Contains(t, value, "row")
		}
	})
}
