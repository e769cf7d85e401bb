package testcluster

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// composeRingSize is how many nodes each ring has in docker-compose.yml.
const composeRingSize = 2

func fitsComposeFile(opts Options) bool {
	return max(opts.Masters, opts.Backups) <= composeRingSize && len(opts.MemcachedArgs)+len(opts.RedisArgs) == 0
}

// composeCluster borrows a project and starts the containers that opts asks for.
// They are killed before it is handed back, so nothing carries over.
func composeCluster(sc *scope, opts Options) (*Cluster, error) {
	p, err := projects.take()
	if err != nil {
		return nil, err
	}
	c := &Cluster{scope: sc}
	for i := range opts.Masters {
		c.Master = append(c.Master, p.server(sc, fmt.Sprint("master-", i+1), memcachedProtocol()))
	}
	for i := range opts.Backups {
		c.Backup = append(c.Backup, p.server(sc, fmt.Sprint("backup-", i+1), memcachedProtocol()))
	}
	if opts.Redis {
		c.Redis = p.server(sc, "redis", redisProtocol())
	}
	servers := c.Servers()
	err = sc.onClose(func() error {
		if err := each(servers, (*Server).close); err != nil {
			return errors.Join(err, p.scope.close())
		}
		projects.put(p)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return c, each(servers, (*Server).Restart)
}

// A project is one private copy of the containers in docker-compose.yml.
type project struct {
	scope *scope
	name  string
	addrs map[string]netip.AddrPort // by service
	ids   map[string]string         // of containers, by service
}

// removeProject is a script that takes a filter and the Compose command.
// It uses force first, because "down" alone loses this race:
//  1. We ask Docker to start a container, and are interrupted.
//  2. "down" finds the container stopped.
//  3. It starts, and "down" may not remove it.
const removeProject = `docker rm --force --volumes $(docker ps --all --quiet --filter "$1"); shift; "$@" down --volumes`

// newProject creates the containers and leaves them stopped.
func newProject(sc *scope) (*project, error) {
	p := &project{
		scope: sc,
		name:  "twinring-test-" + strings.ToLower(rand.Text()[:8]),
		addrs: map[string]netip.AddrPort{},
		ids:   map[string]string{},
	}
	compose, err := composeCommand(p.name)
	if err != nil {
		return nil, err
	}
	up := command(slices.Concat(compose, []string{"up", "--no-start"})...)
	up.Env = os.Environ()
	for _, service := range []string{"master-1", "master-2", "backup-1", "backup-2", "redis"} {
		if p.addrs[service], err = reservePort(sc, loopback); err != nil {
			return nil, err
		}
		variable := strings.ToUpper(strings.ReplaceAll(service, "-", "_")) + "_PORT"
		up.Env = append(up.Env, variable+"="+portOf(p.addrs[service]))
	}
	j, err := startJanitor(sc, removeProject, slices.Concat([]string{p.filter()}, compose)...)
	if err != nil {
		return nil, err
	}
	// If we die now, "down" must wait until "up" has stopped creating things.
	up.ExtraFiles = []*os.File{j.lifeline}
	if _, err := output(up); err != nil {
		return nil, fmt.Errorf("%w\nIf images cannot be pulled, see scripts/build-standins.sh", err)
	}
	return p, p.findContainers()
}

func (p *project) filter() string { return "label=com.docker.compose.project=" + p.name }

func (p *project) findContainers() error {
	list, err := docker("ps", "--all", "--filter", p.filter(), "--format", `{{.Label "com.docker.compose.service"}} {{.ID}}`)
	for line := range strings.Lines(list) {
		service, id, _ := strings.Cut(strings.TrimSpace(line), " ")
		p.ids[service] = id
	}
	return err
}

func (p *project) server(sc *scope, service string, speaks protocol) *Server {
	e := endpoint{network: "tcp", addr: p.addrs[service].String(), protocol: speaks}
	return &Server{endpoint: e, runner: &container{id: p.ids[service]}, scope: sc}
}

// composeCommand returns the words that run Compose on the named project.
func composeCommand(name string) ([]string, error) {
	file, err := composeFile()
	if err != nil {
		return nil, err
	}
	for _, tool := range [][]string{{"docker", "compose"}, {"docker-compose"}} {
		if command(slices.Concat(tool, []string{"version"})...).Run() == nil {
			return slices.Concat(tool, []string{"--file", file, "--project-name", name}), nil
		}
	}
	return nil, fmt.Errorf(`%s=compose, but neither "docker compose" nor "docker-compose" runs`, driverVariable)
}

// composeFile looks upwards for this repository's root. Looking for the file
// itself could find some other one.
func composeFile() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "internal", "testcluster")); err == nil {
			return filepath.Join(dir, "docker-compose.yml"), nil
		}
	}
	return "", errors.New("the compose driver must be run from within the twinring repository")
}

// projects is shared by the whole process, because creating one takes seconds.
var projects pool

// A pool lends each open cluster a project of its own. It grows rather than
// waits, since a test that wants two clusters would wait for itself.
type pool struct {
	mu   sync.Mutex
	idle []*project
}

func (pl *pool) take() (*project, error) {
	pl.mu.Lock()
	if len(pl.idle) == 0 {
		pl.mu.Unlock()
		return build(newProject)
	}
	defer pl.mu.Unlock()
	p := pl.idle[0]
	pl.idle = pl.idle[1:]
	return p, nil
}

func (pl *pool) put(p *project) {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	pl.idle = append(pl.idle, p)
}

func (pl *pool) removeIdle() error {
	pl.mu.Lock()
	defer pl.mu.Unlock()
	var err error
	for _, p := range pl.idle {
		err = errors.Join(err, p.scope.close())
	}
	pl.idle = nil
	return err
}
