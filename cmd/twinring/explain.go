package main

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/client"
)

// expirySlack allows for memcached's coarse clock, on two servers.
const expirySlack = 4

type explainCmd struct {
	Key   rawKey `arg:"" help:"The key, with any prefix that its client adds. Put -- before one that starts with a dash."`
	Bytes uint   `default:"48" placeholder:"N" help:"How much of each value to show; 0 hides values (default: ${default})."`
}

func (explainCmd) Help() string {
	return `It changes nothing, and reads each home whether or not clients would trust it. The homes are not read at one instant, so look twice at a key that is being written.

Exits with 0 if the copies agree, 1 if they differ, one is missing or the key is only on other nodes, and 3 if a home could not be asked.`
}

// A rawKey keeps bytes that are not UTF-8, which kong would replace in a string.
type rawKey []byte

func (k *rawKey) Decode(ctx *kong.DecodeContext) error {
	token, err := ctx.Scan.PopValue("key")
	*k = rawKey(token.String())
	return err
}

func (cmd explainCmd) Run(out output) error {
	p, err := openQuietly(observer)
	if err != nil {
		return err
	}
	defer p.close()
	copies, err := p.admin.Explain(string(cmd.Key))
	if errors.Is(err, memcache.ErrMalformedKey) {
		return usagef("a key has 1 to 250 bytes, and no spaces or control characters")
	}
	if err != nil {
		return err
	}
	r := explanation{Key: string(cmd.Key)}
	for _, c := range copies {
		r.Homes = append(r.Homes, homeOf(c, cmd.Bytes))
	}
	r.Verdict, r.Reason = compare(r.Homes)
	if r.Verdict == "agree" && !slices.ContainsFunc(r.Homes, home.live) {
		strays, _ := p.admin.Strays(r.Key) // the key has passed its check
		r.noteStrays(strays, cmd.Bytes)
	}
	if err := out.print(r); err != nil {
		return err
	}
	switch r.Verdict {
	case "agree":
		return nil
	case "unknown":
		return errors.New("a home could not be asked; run `twinring doctor`")
	}
	return errFound
}

type explanation struct {
	Key   string `json:"key"`
	Homes []home `json:"homes"`
	// Elsewhere has the copies on other nodes, if no home has one.
	Elsewhere []home `json:"elsewhere,omitempty"`
	// Verdict is agree, differ, missing, elsewhere or unknown.
	Verdict string `json:"verdict"`
	Reason  string `json:"reason"`
}

func (r *explanation) noteStrays(strays []client.Copy, show uint) {
	var names []string
	for _, c := range strays {
		h := homeOf(c, show)
		r.Elsewhere, names = append(r.Elsewhere, h), append(names, h.label())
	}
	if len(names) > 0 {
		r.Verdict = "elsewhere"
		r.Reason = "No home has the key, but it is on " + strings.Join(names, " and ") +
			". Check TWINRING_PLACEMENT, and the order of the lists, against the client that wrote it."
	}
}

type home struct {
	nodeReport
	Holds        string `json:"holds"`
	Error        string `json:"error,omitempty"`
	AwaitsRepair bool   `json:"awaits_repair"`
	// TTL is nil for an item that never expires, and negative for an expired Redis copy.
	TTL        *int64 `json:"ttl_seconds"`
	TTLUnknown bool   `json:"ttl_unknown,omitempty"`
	Flags      uint32 `json:"flags"`
	Size       int    `json:"size"`
	SHA256     string `json:"sha256,omitempty"`
	Start      []byte `json:"start_base64,omitempty"`
}

func homeOf(c client.Copy, show uint) home {
	h := home{nodeReport: reportOn(c.Node), Holds: c.Holds, AwaitsRepair: c.Pending, TTLUnknown: c.ExpiryUnknown, Flags: c.Flags, Size: len(c.Value)}
	if c.Err != nil {
		h.Error = h.shorten(c.Err.Error())
	}
	if !c.Expires.IsZero() {
		left := time.Until(c.Expires).Seconds()
		h.TTL = new(int64(math.Copysign(math.Ceil(math.Abs(left)), left)))
	}
	if c.Holds == "value" {
		sum := sha256.Sum256(c.Value)
		h.SHA256, h.Start = hex.EncodeToString(sum[:]), c.Value[:min(uint(len(c.Value)), show)]
	}
	return h
}

// live leaves out what no ordinary read is given: leases, and expired Redis copies.
func (h home) live() bool {
	return (h.Holds == "value" || h.Holds == "no row") && (h.TTL == nil || *h.TTL > 0)
}

func (h home) expiresWith(other home) bool {
	if h.TTL == nil || other.TTL == nil {
		return h.TTL == other.TTL || h.TTLUnknown || other.TTLUnknown
	}
	return max(*h.TTL-*other.TTL, *other.TTL-*h.TTL) <= expirySlack
}

func compare(homes []home) (verdict, reason string) {
	live := slices.DeleteFunc(slices.Clone(homes), func(h home) bool { return !h.live() })
	for _, h := range live {
		if first := live[0]; h.SHA256 != first.SHA256 || h.Flags != first.Flags {
			return "differ", fmt.Sprintf("%s and %s hold different values or flags.", first.Name, h.Name)
		} else if !h.expiresWith(first) {
			return "differ", fmt.Sprintf("%s and %s hold the same value with different TTLs.", first.Name, h.Name)
		}
	}
	if i := slices.IndexFunc(homes, func(h home) bool { return h.Error != "" }); i >= 0 {
		return "unknown", homes[i].Name + " could not be asked."
	}
	if len(live) == 0 {
		return "agree", "No home holds a current value, and no other node that answers has one."
	}
	if i := slices.IndexFunc(homes, func(h home) bool { return !h.live() }); i >= 0 {
		return "missing", fmt.Sprintf("%s lacks what %s holds: it evicted it or was emptied, or a plain client wrote to the master alone.", homes[i].Name, live[0].Name)
	}
	return "agree", "Every home holds the same."
}

func (r explanation) writeText(w io.Writer) {
	linef(w, "Key %q", r.Key)
	row(w, "HOME", "STATE", "HOLDS", "TTL", "FLAGS", "SIZE", "SHA-256", "VALUE")
	for _, h := range r.Homes {
		row(w, h.cells()...)
	}
	for _, h := range r.Homes {
		if h.Error != "" {
			linef(w, "! %s: %s", h.Name, h.Error)
		}
		if h.AwaitsRepair {
			linef(w, "! %s may have missed a write to this key, and is not read for it until it is repaired", h.Name)
		}
	}
	linef(w, "Verdict: %s. %s", r.Verdict, r.Reason)
}

func (h home) cells() []string {
	cells := []string{h.label(), string(h.State), h.Holds}
	switch {
	case h.Holds == "nothing" || h.Error != "" || h.Holds == "lease" && h.TTL == nil:
		cells = append(cells, "-")
	case h.TTLUnknown:
		cells = append(cells, "unknown")
	case h.TTL == nil:
		cells = append(cells, "forever")
	case *h.TTL <= 0:
		cells = append(cells, "expired "+span(time.Duration(-*h.TTL)*time.Second)+" ago")
	default:
		cells = append(cells, span(time.Duration(*h.TTL)*time.Second))
	}
	if h.Holds != "value" {
		return append(cells, "-", "-", "-", "-")
	}
	value := strconv.Quote(string(h.Start))
	if len(h.Start) < h.Size {
		value += "..."
	}
	return append(cells, strconv.FormatUint(uint64(h.Flags), 10), strconv.Itoa(h.Size), h.SHA256[:8], value)
}
