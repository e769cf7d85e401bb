package main

import (
	"errors"
	"log/slog"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

// A site is two services, through either of which users log in and out all the time.
type site struct {
	*testcluster.Cluster
	t *testing.T

	mu        sync.Mutex
	services  [2]*memcache.Client
	clients   [2]*client.Client // nil for a plain one
	loggedIn  []string
	loggedOut []string
}

func newSite(t *testing.T) *site {
	s := &site{Cluster: testcluster.New(t, testcluster.Standard()), t: t}
	s.services[0], s.services[1] = s.plainService(), s.plainService()
	require.NoError(t, s.services[0].Set(item("user:7", "v")))
	t.Cleanup(func() { s.deploy(0, nil); s.deploy(1, nil) })
	repeat(t, s.serve)
	return s
}

func (s *site) plainService() *memcache.Client { return plain(testcluster.Addrs(s.Master)...) }

// serve logs two users in, and one of the earlier ones out, through the other service.
func (s *site) serve(round int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	session, service := "session:"+strconv.Itoa(round), s.services[round%2]
	if !assert.NoError(s.t, service.Set(item(session, "v"))) {
		return
	}
	if s.loggedIn = append(s.loggedIn, session); round%3 == 0 && len(s.loggedIn) > 200 { // by when its write has settled
		assert.NoError(s.t, service.Delete(s.loggedIn[0]))
		s.loggedIn, s.loggedOut = s.loggedIn[1:], append(s.loggedOut, s.loggedIn[0])
	}
}

// deploy replaces one service, with a plain client if there is no cfg.
func (s *site) deploy(i int, cfg *client.Config) {
	service, tw := s.plainService(), (*client.Client)(nil)
	if cfg != nil {
		var err error
		cfg.Master, cfg.Timeout, cfg.Logger = testcluster.Addrs(s.Master), healingTimeout, slog.New(slog.DiscardHandler)
		tw, err = client.New(*cfg)
		require.NoError(s.t, err)
		service = tw.Memcache()
	}
	s.mu.Lock()
	old := s.clients[i]
	s.services[i], s.clients[i] = service, tw
	s.mu.Unlock()
	if old != nil {
		_ = old.Close()
	}
}

// rollOut deploys one service, lets the mixed fleet work, calls halfway, and deploys the other.
func (s *site) rollOut(cfg *client.Config, halfway func()) {
	s.deploy(0, cfg)
	logouts := func() int {
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(s.loggedOut)
	}
	before := logouts()
	require.Eventually(s.t, func() bool { return logouts() > before+250 }, patience, tick)
	halfway()
	s.deploy(1, cfg)
}

// check has each service look for every session, while the master ring is frozen if asked.
func (s *site) check(withoutMasters bool) (lost int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := 0; withoutMasters && i < len(s.Master); i++ {
		require.NoError(s.t, s.Master[i].Freeze())
	}
	for i, service := range s.services {
		if withoutMasters && s.clients[i] == nil {
			continue
		}
		back, _ := service.GetMulti(s.loggedOut) // with every tier out there is an error, and no session
		assert.Empty(s.t, back, "deleted sessions that came back")
		found, _ := service.GetMulti(s.loggedIn)
		lost += len(s.loggedIn) - len(found)
	}
	for _, master := range s.Master {
		require.NoError(s.t, master.Thaw())
	}
	for _, tw := range s.clients {
		require.Eventually(s.t, func() bool {
			return tw == nil || tw.Stats().Nodes[0].State == client.Up && tw.Stats().Nodes[1].State == client.Up
		}, patience, tick)
	}
	return lost
}

func (s *site) eachMirror(do func(*testcluster.Server) error) {
	require.NoError(s.t, errors.Join(do(s.Backup[0]), do(s.Backup[1]), do(s.Redis)))
}

// follow runs the commands that one numbered step of the guide shows.
func (s *site) follow(section string, step int, env []string) {
	guide, err := os.ReadFile("../../docs/adoption.md")
	require.NoError(s.t, err)
	_, text, _ := strings.Cut(string(guide), "## "+section)
	_, text, _ = strings.Cut(text, "\n"+strconv.Itoa(step)+". ")
	text, _, _ = strings.Cut(text, "\n"+strconv.Itoa(step+1)+". ")
	commands := regexp.MustCompile(`(?m)^ +twinring (.*)$`).FindAllStringSubmatch(text, -1)
	require.NotEmpty(s.t, commands, "step %d", step)
	for _, command := range commands {
		twinring(s.t, exitOK, env, strings.Fields(command[1])...)
	}
}

func TestAdoptionAndTheWayBackBringNoDeletedSessionBack(t *testing.T) {
	t.Parallel()
	for name, careful := range map[string]bool{"to the letter": true, "with the new servers running all along": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			env, full := healingEnv(s.Cluster), &client.Config{Backup: testcluster.Addrs(s.Backup), RedisURL: s.Redis.Addr()}
			s.follow("Step by step", 2, append(healingEnv(s.Cluster), "TWINRING_BACKUP=", "TWINRING_REDIS_URL="))
			s.rollOut(&client.Config{}, func() {})
			s.follow("Step by step", 4, env)
			if careful {
				s.eachMirror((*testcluster.Server).Kill)
				s.rollOut(full, func() { s.check(true) })
				s.eachMirror((*testcluster.Server).Restart)
			} else {
				s.rollOut(full, func() {})
			}
			s.follow("Step by step", 6, env)
			assert.Zero(t, s.check(true), "sessions that the mirrors lack")
			if !careful {
				return
			}

			s.follow("The way back", 2, env)
			s.eachMirror((*testcluster.Server).Kill)
			s.rollOut(nil, func() { s.check(true) })
			assert.Zero(t, s.check(false), "sessions that the masters lack")
		})
	}
}
