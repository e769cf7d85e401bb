package placement

import (
	"errors"
	"slices"
	"strings"
)

// The values of Server.Lookup. Each is also its entry's prefix, before a plus sign.
const (
	LookupDNS         = "dns"         // a name's addresses
	LookupSRV         = "dnssrv"      // the addresses of a name's SRV targets
	LookupSRVNames    = "dnssrvnoa"   // the names of its SRV targets
	LookupElastiCache = "elasticache" // the nodes that a configuration endpoint lists
)

// isLookup is true of an entry with a plus sign where its host should be. A socket's path
// and an IPv6 zone may hold one too, but a host name cannot.
func isLookup(entry string) bool {
	first, _, _ := strings.Cut(entry, ":")
	return strings.Contains(first, "+") && !strings.Contains(first, "/")
}

// parseLookup reads prefix+host[:port]. The name is what came before an equals sign, if anything.
func parseLookup(name, entry string) (Server, error) {
	lookup, entry, _ := strings.Cut(entry, "+")
	lookup = strings.ToLower(lookup)
	if !slices.Contains([]string{LookupDNS, LookupSRV, LookupSRVNames, LookupElastiCache}, lookup) {
		return Server{}, errors.New("unknown prefix; use dns+, dnssrv+, dnssrvnoa+ or elasticache+")
	}
	host, rest, err := cutHost(entry)
	isSRV := lookup == LookupSRV || lookup == LookupSRVNames
	switch {
	case err != nil:
		return Server{}, err
	case name != "":
		return Server{}, errors.New("a discovered entry takes no name, since it stands for several servers")
	case strings.Count(rest, ":") > 1:
		return Server{}, errors.New("a discovered entry takes no weight; each of its servers has weight 1")
	case isSRV && isIP(host):
		return Server{}, errors.New("an IP address has no SRV records; give a name, as in _memcache._tcp.example.com")
	}
	s, err := parseServer(entry)
	s.Lookup = lookup
	if isSRV && rest == "" {
		s.Addr = host // the records give the ports
	}
	return s, err
}
