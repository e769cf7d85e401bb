package placement

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	defaultPort = "11211"
	maxWeight   = 1_000_000
	maxHostLen  = 253
)

// MaxServers is the length of the longest server list.
const MaxServers = 1024

// Server is one entry of a server list.
type Server struct {
	Name    string // optional; only twemproxy hashes it
	Network string // "tcp" or "unix"
	Addr    string // host:port with the host as written, or a path
	Weight  int    // zero counts as 1
	// Lookup is empty for a plain server. Otherwise the entry stands for the servers found by
	// looking Addr up in that way, and the Addr of an SRV lookup may have no port.
	Lookup string
}

// String gives the entry in the form that ReadServers reads.
func (s Server) String() string {
	entry := s.Addr
	if s.Lookup != "" {
		entry = s.Lookup + "+" + entry
	}
	if s.Name != "" {
		entry = s.Name + "=" + entry
	}
	if s.Weight > 1 {
		entry += ":" + strconv.Itoa(s.Weight)
	}
	return entry
}

// ParseServers is ReadServers without the notes.
func ParseServers(list string) ([]Server, error) {
	servers, _, err := ReadServers(list)
	return servers, err
}

// ReadServers reads a list of [name=]host[:port[:weight]], [name=]path[:weight] and
// lookup+host[:port] entries, or one pasted from another tool. It keeps their order and any
// repeats, since both decide placement. The notes say what it had to assume or ignore. An empty
// list is no error.
func ReadServers(list string) (servers []Server, notes []string, err error) {
	entries := slices.DeleteFunc(strings.FieldsFunc(list, isSeparator), isListSyntax)
	if named, ok := twemproxyEntries(list); ok {
		entries, notes = named, []string{"each entry is read as in twemproxy's file, as host:port:weight and the server's name."}
	}
	if len(entries) > MaxServers {
		return nil, nil, fmt.Errorf("%d entries; the limit is %d", len(entries), MaxServers)
	}
	// This comes first because a password may hold a separator, and its first
	// half would then be reported as an entry of its own.
	if i := slices.IndexFunc(entries, mayHoldPassword); i >= 0 {
		return nil, nil, fmt.Errorf("entry %d has a login; give that in TWINRING_USERNAME and TWINRING_PASSWORD", i+1)
	}
	servers = make([]Server, len(entries))
	for i, entry := range entries {
		plain, ignored, err := fromURL(entry)
		if err == nil {
			servers[i], err = parseServer(plain)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("entry %d (%q): %w", i+1, redact(entry), err)
		}
		if len(ignored) > 0 {
			notes = append(notes, fmt.Sprintf("ignoring %s in entry %d. Timeouts, retries and pools are set by twinring.", strings.Join(ignored, ", "), i+1))
		}
	}
	return servers, notes, nil
}

func isSeparator(r rune) bool {
	return unicode.IsSpace(r) || strings.ContainsRune(",;\"'`“”‘’", r)
}

func mayHoldPassword(entry string) bool {
	beforeAt, _, hasAt := strings.Cut(entry, "@")
	isSocket := strings.HasPrefix(beforeAt, "/") || strings.Contains(beforeAt, "=/") || strings.Contains(beforeAt, ":///") ||
		strings.HasPrefix(beforeAt, "unix:/") && !strings.HasPrefix(beforeAt, "unix://")
	return hasAt && !isSocket
}

// redact keeps the start of a bad entry: whatever follows the host may be a secret.
func redact(entry string) string {
	end := strings.IndexAny(entry, ":?")
	if end < 0 {
		end = len(entry)
	}
	if end = min(end, 64); end < len(entry) {
		return entry[:end] + "..."
	}
	return entry
}

func parseServer(entry string) (Server, error) {
	var s Server
	if name, rest, ok := strings.Cut(entry, "="); ok && !strings.ContainsAny(name, "/?") {
		s.Name, entry = name, rest
	}
	if isLookup(entry) {
		return parseLookup(s.Name, entry)
	}

	var numbers []string // what follows the host or path
	if first, _, _ := strings.Cut(entry, ":"); strings.Contains(first, "/") {
		s.Network, s.Addr, numbers = "unix", first, strings.Split(entry, ":")[1:]
	} else {
		host, rest, err := cutHost(entry)
		if err != nil {
			return s, err
		}
		if rest == "" {
			rest = ":" + defaultPort
		}
		numbers = strings.Split(rest, ":")[1:]
		port, err := strconv.ParseUint(numbers[0], 10, 16)
		if err != nil || port == 0 {
			return s, errors.New("the port must be a number from 1 to 65535")
		}
		s.Network, s.Addr, numbers = "tcp", net.JoinHostPort(host, strconv.Itoa(int(port))), numbers[1:]
	}

	s.Weight = 1
	if len(numbers) > 1 {
		return s, errors.New("too many colons; write host:port:weight or path:weight")
	}
	if len(numbers) == 1 {
		weight, err := strconv.Atoi(numbers[0])
		if err != nil || weight < 0 || weight > maxWeight {
			return s, fmt.Errorf("the weight must be a whole number from 0 to %d", maxWeight)
		}
		s.Weight = max(weight, 1)
	}
	return s, nil
}

// cutHost splits off the host. The rest is empty or starts with a colon.
func cutHost(entry string) (host, rest string, err error) {
	if inner, ok := strings.CutPrefix(entry, "["); ok {
		host, rest, ok = strings.Cut(inner, "]")
		if !ok || !isIP(host) || rest != "" && rest[0] != ':' {
			return "", "", errors.New("brackets must hold one IPv6 address, as in [::1]:11211")
		}
		return host, rest, nil
	}
	// Without brackets, the host is the longest start of the entry that is an
	// IP address. Only a port and a weight can follow it.
	for end, tries := len(entry), 3; end > 0 && tries > 0; tries-- {
		if isIP(entry[:end]) {
			return entry[:end], entry[end:], nil
		}
		end = strings.LastIndexByte(entry[:end], ':')
	}
	host, _, _ = strings.Cut(entry, ":")
	return host, entry[len(host):], checkHostName(host)
}

func isIP(host string) bool {
	ip, err := netip.ParseAddr(host)
	return err == nil && !strings.Contains(ip.Zone(), ":")
}

func checkHostName(host string) error {
	notAllowed := func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(".-_", r)
	}
	switch {
	case host == "":
		return errors.New("the host is missing")
	case strings.Trim(host, "0123456789") == "":
		return errors.New("a number is not a host; join a port to its host with a colon")
	case strings.Trim(host, "0123456789.") == "":
		return errors.New("not a valid IP address")
	case len(host) > maxHostLen || host[0] == '-' || strings.ContainsFunc(host, notAllowed):
		return errors.New("not a valid host name")
	}
	return nil
}

func (s Server) weight() int { return max(s.Weight, 1) }

// hostPort gives the host without brackets. A socket is a host with no port.
func (s Server) hostPort() (host, port string) {
	host, port, err := net.SplitHostPort(s.Addr)
	if err != nil {
		return s.Addr, ""
	}
	return host, port
}

// label is the server as most clients spell it when they hash it.
func (s Server) label() string {
	host, port := s.hostPort()
	if port == "" {
		return host
	}
	return host + ":" + port
}

// shortLabel leaves out the default port, as libmemcached does.
func (s Server) shortLabel() string {
	return strings.TrimSuffix(s.label(), ":"+defaultPort)
}
