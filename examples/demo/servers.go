package main

import (
	"errors"
	"slices"

	"github.com/twinring/twinring/internal/testcluster"
)

// servers are one service's.
type servers struct {
	*testcluster.Cluster
	// link carries its traffic to the first master node.
	link testcluster.Link
}

func (s *servers) start(opts testcluster.Options) (err error) {
	if s.Cluster, err = testcluster.Start(opts); err == nil {
		s.link, err = s.Master[0].Link()
	}
	return err
}

func (s *servers) stop() error {
	if s.Cluster == nil {
		return nil
	}
	return s.Close()
}

func (s *servers) masters() []string { return []string{s.link.Addr(), s.Master[1].Addr()} }

func (d *demo) masters() []*testcluster.Server {
	return slices.Concat(d.ourServers.Master, d.plainServers.Master)
}

func (d *demo) eachLink(do func(testcluster.Link)) {
	do(d.ourServers.link)
	do(d.plainServers.link)
}

func each(servers []*testcluster.Server, do func(*testcluster.Server) error) (err error) {
	for _, s := range servers {
		err = errors.Join(err, do(s))
	}
	return err
}
