package failover

import (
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
	copies := make([]Copy, len(rt.replicas()))
	batch.Each(len(copies), func(i int) {
		m := rt.homes[i]
		held, err := m.inspect(key)
		found := Copy{Err: err, Pending: !m.missed.Clean(key), Node: m.describe(), Holds: "nothing", Expires: held.expires}
		switch {
		case err != nil:
			found.Holds = "unknown"
		case held.isValue():
			found.Holds, found.Value, found.Flags = "value", held.Value, held.Flags
		case held.kind == marker.Lease:
			found.Holds = "lease"
		case held.kind == marker.NoRow:
			found.Holds = "no row"
		}
		if held.expires.IsZero() { // memcached gives only the time that is left
			if found.ExpiryUnknown = held.Expiration == expiry.Past; !found.ExpiryUnknown {
				found.Expires = expiry.Time(time.Now(), held.Expiration)
			}
		}
		copies[i] = found
	})
	return copies, nil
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
