package testcluster

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) { os.Exit(Main(m)) }

func TestDriverNames(t *testing.T) {
	for name, want := range map[string]bool{"": false, "process": false, "compose": true, " Compose\n": true} {
		t.Setenv(driverVariable, name)
		compose, err := composeChosen()
		require.NoError(t, err)
		assert.Equal(t, want, compose, "%q", name)
	}
	t.Setenv(driverVariable, "docker")
	_, err := Start(Standard())
	assert.ErrorContains(t, err, `TESTCLUSTER_DRIVER is "docker"`)
}

func TestWhatComposeCannotGiveRunsAsProcesses(t *testing.T) {
	t.Setenv(driverVariable, "compose")
	for _, opts := range []Options{
		{Masters: 3},
		{Backups: 3},
		{Masters: 1, MemcachedArgs: []string{"-C"}},
		{Redis: true, RedisArgs: []string{"--maxmemory", "8mb"}},
	} {
		for _, s := range New(t, opts).Servers() {
			assert.IsType(t, &process{}, s.runner)
		}
	}
}

// Not parallel, so that under compose the second cluster gets the first one's containers.
func TestNothingCarriesOverToTheNextCluster(t *testing.T) {
	require.NoError(t, projects.removeIdle())
	first := New(t, Options{Masters: 1, Redis: true})
	store(t, first.Master[0])
	store(t, first.Redis)
	require.NoError(t, first.Redis.expect("CONFIG SET maxmemory 1", "OK"))
	require.NoError(t, first.Master[0].Freeze())
	require.NoError(t, first.Close())

	second := New(t, Options{Masters: 1, Redis: true})
	assert.ErrorIs(t, first.Redis.Kill(), errClosed)
	for _, s := range second.Servers() {
		assert.False(t, holds(t, s))
		store(t, s)
	}
}

func TestOpenClustersAreSeparate(t *testing.T) {
	t.Parallel()
	one, other := New(t, Options{Masters: 1}).Master[0], New(t, Options{Masters: 1}).Master[0]
	store(t, one)
	assert.False(t, holds(t, other))
}

func TestServerThatDiedByItselfRestarts(t *testing.T) {
	t.Parallel()
	s := New(t, Options{Redis: true}).Redis
	_, err := s.ask("SHUTDOWN NOSAVE")
	require.Error(t, err)
	require.NoError(t, s.Restart())
	store(t, s)
}

func TestContainersPassTheirHealthChecks(t *testing.T) {
	t.Parallel()
	if compose, _ := composeChosen(); !compose {
		t.Skip("only the compose driver has health checks")
	}
	for _, s := range New(t, Standard()).Servers() {
		c, ok := s.runner.(*container)
		require.True(t, ok)
		assert.NoError(t, await(func() error {
			health, err := docker("inspect", "--format", "{{.State.Health.Status}}", c.id)
			if err == nil && health != "healthy" {
				err = fmt.Errorf("%s is %s", s.Addr(), health)
			}
			return err
		}))
	}
}

func TestServersGoAfterCtrlC(t *testing.T) {
	t.Parallel()
	const childVariable = "TESTCLUSTER_TEST_CHILD"
	c := New(t, Options{Masters: 1, Backups: 1})
	if os.Getenv(childVariable) != "" {
		require.NoError(t, c.Backup[0].Freeze())
		fmt.Println(c.Master[0].Addr(), c.Backup[0].Addr())
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	require.NoError(t, c.Close()) // it only showed that servers can be started

	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childVariable+"=1")
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, err := child.StdinPipe()
	require.NoError(t, err)
	out, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	addrs := strings.Fields(line)
	require.Len(t, addrs, 2, line)
	dial(t, addrs[0]).requireAnswers()
	conns := []*client{dial(t, addrs[0]), dial(t, addrs[1])}

	require.NoError(t, syscall.Kill(-child.Process.Pid, syscall.SIGINT))
	require.Error(t, child.Wait())
	for _, conn := range conns {
		conn.requireClosed()
	}
}

func TestProjectGoesWhileItsContainersAreStarting(t *testing.T) {
	t.Parallel()
	if compose, _ := composeChosen(); !compose {
		t.Skip("only the compose driver has projects")
	}
	p, err := build(newProject)
	require.NoError(t, err)
	var starts sync.WaitGroup
	var delay time.Duration
	for _, id := range p.ids {
		wait := delay
		starts.Go(func() {
			time.Sleep(wait)
			_, _ = docker("start", id) // it may be gone already
		})
		delay += 250 * time.Millisecond
	}
	assert.NoError(t, p.scope.close())
	starts.Wait()

	left, err := docker("ps", "--all", "--quiet", "--filter", p.filter())
	require.NoError(t, err)
	assert.Empty(t, left)
}
