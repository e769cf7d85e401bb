package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/failover"
	"github.com/twinring/twinring/internal/placement"
	"github.com/twinring/twinring/ring"
)

// addRings describes the rings that the client starts with. It returns nil if their lists cannot change.
func (cfg *Config) addRings(ctx context.Context, chain *failover.Config) (*wantedLists, error) {
	if !slices.Contains(placement.Schemes(), cfg.Placement) {
		return nil, badSetting("PLACEMENT", "Placement", fmt.Errorf("use one of %s", strings.Join(placement.Schemes(), ", ")))
	}
	w := &wantedLists{cfg: cfg}
	selectors := [2]memcache.ServerSelector{cfg.MasterSelector, cfg.BackupSelector}
	var picks [2]func(string) int
	for i, list := range [2][]string{cfg.Master, cfg.Backup} {
		entries, pick, err := cfg.readList(Master+Source(i), list, selectors[i])
		if err != nil {
			return nil, badList(Master+Source(i), err)
		}
		w.rings[i], picks[i] = cfg.discover(entries), pick
	}
	// A client whose lists can change starts without those that it cannot look up yet.
	follows := cfg.Membership == SharedMembership || w.isDynamic() && strings.TrimSpace(cfg.RedisURL) == "" && cfg.Redis == nil
	if follows && (selectors[0] != nil || selectors[1] != nil) {
		return nil, badSetting("MEMBERSHIP", "Membership", errors.New("lists that can change cannot be combined with a selector"))
	}
	if err := w.refresh(ctx); err != nil {
		if !follows || errors.Is(err, errSharedNode) {
			return nil, err
		}
		cfg.warn("%v", err)
	}
	lists, _ := w.get()
	var rings [2]ring.Config
	for i, list := range [2]failover.List{lists.Master, lists.Backup} {
		servers, _ := w.rings[i].Servers()
		var err error
		if rings[i], err = cfg.ring(ctx, Master+Source(i), list.Placement, servers, picks[i]); err != nil {
			return nil, badList(Master+Source(i), err)
		}
	}
	if chain.Master, chain.Layout = rings[0], lists.String(); len(rings[1].Addresses) > 0 {
		chain.Backup = &rings[1]
	}
	if !follows {
		return nil, nil
	}
	host, _ := os.Hostname() // the process id still tells something
	chain.Membership = &failover.Membership{Started: lists, Wanted: w.get, Ring: cfg.ringOfList, MoveAfter: cfg.MoveAfter, Name: fmt.Sprintf("%s[%d]", host, os.Getpid())}
	return w, nil
}

func badList(source Source, problem error) error {
	if source == Master {
		return badSetting("MASTER", "Master", problem)
	}
	return badSetting("BACKUP", "Backup", problem)
}

// readList returns a ring's entries and, for a selector, its placement.
func (cfg *Config) readList(source Source, list []string, selector memcache.ServerSelector) (entries []placement.Server, pick func(string) int, err error) {
	entries, notes, err := placement.ReadServers(strings.Join(list, ","))
	for _, note := range notes {
		cfg.warn("%s%s: %s", envPrefix, strings.ToUpper(source.String()), note)
	}
	switch {
	case err != nil:
	case selector != nil && len(entries) > 0:
		err = errors.New("cannot be set together with a selector")
	case selector != nil:
		entries, pick, err = fromSelector(selector)
	}
	if err == nil && len(entries) == 0 && source == Master {
		err = errors.New("is required: list the master ring's nodes, as in cache1:11211,cache2:11211")
	}
	return entries, pick, err
}

// ring places keys by the scheme, unless pick is given.
func (cfg *Config) ring(ctx context.Context, source Source, scheme string, servers []placement.Server, pick func(string) int) (r ring.Config, err error) {
	r = ring.Config{
		Name: source.String(), Pick: pick, Timeout: cfg.Timeout, Dial: cfg.dialNode(),
		TLS: cfg.TLS, RenewTLS: cfg.tlsFiles.renewer(cfg.Logger, cfg.Timeout), Username: cfg.Username, Password: cfg.Password,
	}
	for _, s := range servers {
		r.Addresses = append(r.Addresses, ring.Address{Network: s.Network, Addr: s.Addr})
	}
	if pick == nil && len(servers) > 0 {
		r.Pick, err = placement.New(scheme, servers, func(host string) (string, error) { return cfg.resolve(ctx, host) })
	}
	return r, err
}

// ringOfList is for a list that may have come from another client.
func (cfg *Config) ringOfList(ctx context.Context, source Source, list failover.List) (ring.Config, error) {
	servers, err := placement.ParseServers(strings.Join(list.Servers, ","))
	if err == nil && (len(servers) != len(list.Servers) || slices.ContainsFunc(servers, func(s placement.Server) bool { return s.Lookup != "" })) {
		err = errors.New("each entry must be one server")
	}
	if err != nil {
		return ring.Config{}, err
	}
	return cfg.ring(ctx, source, list.Placement, servers, nil)
}

func (cfg *Config) dialNode() func(ctx context.Context, network, addr string) (net.Conn, error) {
	if cfg.usualDial {
		return ring.DialInOrder(cfg.resolver())
	}
	return cfg.Dial
}

func (cfg *Config) resolver() *net.Resolver { return cmp.Or(cfg.Resolver, net.DefaultResolver) }

func fromSelector(selector memcache.ServerSelector) (servers []placement.Server, pick func(string) int, err error) {
	positions := make(map[string]int)
	err = selector.Each(func(addr net.Addr) error {
		positions[addr.String()] = len(servers)
		servers = append(servers, placement.Server{Network: addr.Network(), Addr: addr.String()})
		return nil
	})
	return servers, func(key string) int {
		if addr, err := selector.PickServer(key); err == nil && addr != nil {
			if position, ok := positions[addr.String()]; ok {
				return position
			}
		}
		return -1
	}, err
}

// resolve serves spymemcached's placement, which hashes each node's IP address.
func (cfg *Config) resolve(ctx context.Context, host string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, lookUpFor)
	defer cancel()
	ips, err := cfg.resolver().LookupIP(ctx, "ip", host)
	if err != nil {
		return "", err
	}
	// Java prefers IPv4.
	return ips[max(slices.IndexFunc(ips, func(ip net.IP) bool { return ip.To4() != nil }), 0)].String(), nil
}
