package failover

import (
	"slices"
	"time"

	"github.com/twinring/twinring/internal/batch"
	"github.com/twinring/twinring/internal/expiry"
	"github.com/twinring/twinring/internal/marker"
)

// A Copy is what one of a key's homes holds.
type Copy struct {
	Node NodeStatus
	// Err says why the server could not be asked.
	Err error
	// Pending means that the server has missed a write to the key.
	Pending bool
	// Holds is "value", "lease", "no row" or "nothing", and "unknown" after an error.
	Holds string
	Value []byte
	Flags uint32
	// Expires is zero for never, and if ExpiryUnknown. Only Redis keeps expired values.
	Expires       time.Time
	ExpiryUnknown bool
}

// Explain reads key from each of its homes, trusted or not, and changes nothing.
func (c *Chain) Explain(key string) ([]Copy, error) {
	rt, err := c.pool.route(key)
	if err != nil {
		return nil, err
	}
	return explainOn(rt.written(), key), nil
}

// Strays returns key's copies on the nodes that are not its homes, where a client with other lists or
// another placement has put them. It changes nothing.
func (c *Chain) Strays(key string) ([]Copy, error) {
	rt, err := c.pool.route(key)
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(c.pool.replicas(), func(m *replica) bool { return !m.can.decide || slices.Contains(rt.written(), m) })
	return slices.DeleteFunc(explainOn(others, key), func(c Copy) bool { return c.Holds != "value" }), nil
}

func explainOn(replicas []*replica, key string) []Copy {
	copies := make([]Copy, len(replicas))
	words := map[marker.Kind]string{marker.None: "nothing", marker.Lease: "lease", marker.NoRow: "no row"}
	batch.Each(len(copies), func(i int) {
		m := replicas[i]
		held, err := m.inspect(key)
		found := Copy{Err: err, Pending: !m.missed.Clean(key), Node: m.describe(), Holds: words[held.kind], Expires: held.expiryTime()}
		if err != nil {
			found.Holds = "unknown"
		} else if held.isValue() {
			found.Holds, found.Value, found.Flags = "value", held.Value, held.Flags
		}
		found.ExpiryUnknown = found.Expires.IsZero() && held.Expiration == expiry.Past
		copies[i] = found
	})
	return copies
}

// Homes names the servers that key belongs on, without contacting them.
func (c *Chain) Homes(key string) ([]string, error) {
	rt, err := c.pool.route(key)
	var names []string
	for _, m := range rt.replicas() {
		names = append(names, m.name)
	}
	return names, err
}
