package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/twinring/twinring/client"
)

type doctorCmd struct {
	Strict bool `help:"Exit with 1 for warnings too."`
}

func (doctorCmd) Help() string {
	return `It changes no cached item. Run it where your services run, and with their variables: it sees the servers only from here.

A problem breaks one of twinring's promises now, or will; a warning is a weakness that you may have chosen. Exits with 1 if there is a problem, and 2 if the settings are not valid.`
}

func (cmd doctorCmd) Run(ctx context.Context, out output) error {
	d := &diagnosis{Servers: []nodeReport{}, Findings: []finding{}}
	p, err := open(observer, slog.New(slog.DiscardHandler))
	if err != nil {
		for line := range strings.SplitSeq(strings.TrimPrefix(err.Error(), "twinring: "), "\n") {
			d.problem("settings", "settings", line, "Correct the variable; docs/reference.md describes each.")
		}
		if err := out.print(d); err != nil {
			return err
		}
		return usagef("the settings are not valid, so no server was checked")
	}
	defer p.close()

	p.awaitDials()
	servers := p.survey(ctx)
	p.tryAbilities(ctx, servers)
	d.checkSettings(p, servers)
	for _, s := range servers {
		if d.Servers = append(d.Servers, s.nodeReport); s.Tier == client.Redis {
			d.checkRedis(ctx, p, s)
		} else {
			d.checkNode(s)
		}
		d.checkState(s)
		d.checkService(s, p.cfg)
	}
	d.checkRings(ctx, p, slices.DeleteFunc(servers, func(s server) bool { return s.Tier == client.Redis }))
	if ctx.Err() != nil {
		return errInterrupted // the findings would blame the servers
	}
	slices.SortStableFunc(d.Findings, func(a, b finding) int { return strings.Compare(a.Severity, b.Severity) })
	if err := out.print(d); err != nil {
		return err
	}
	if d.Problems > 0 || cmd.Strict && d.Warnings > 0 {
		return errFound
	}
	return nil
}

type diagnosis struct {
	Servers  []nodeReport        `json:"servers"`
	Lists    *client.SharedLists `json:"shared_lists,omitempty"`
	Findings []finding           `json:"findings"`
	Problems int                 `json:"problems"`
	Warnings int                 `json:"warnings"`
}

type finding struct {
	Severity string `json:"severity"`
	// Check is a fixed name, for scripts.
	Check   string `json:"check"`
	Subject string `json:"subject"`
	Message string `json:"message"`
	Fix     string `json:"fix"`
}

func (d *diagnosis) problem(check, subject, message, fix string) {
	d.Findings = append(d.Findings, finding{"problem", check, subject, message, fix})
	d.Problems++
}

func (d *diagnosis) warning(check, subject, message, fix string) {
	d.Findings = append(d.Findings, finding{"warning", check, subject, message, fix})
	d.Warnings++
}

func (d *diagnosis) writeText(w io.Writer) {
	for _, node := range d.Servers {
		row(w, node.label(), node.state())
	}
	for _, f := range d.Findings {
		linef(w, "")
		linef(w, "%s %s: %s", strings.ToUpper(f.Severity), f.Subject, f.Message)
		linef(w, "    Fix: %s", f.Fix)
	}
	linef(w, "")
	linef(w, "%s, %s.", english.Plural(d.Problems, "problem", ""), english.Plural(d.Warnings, "warning", ""))
}

func (d *diagnosis) checkSettings(p *pool, servers []server) {
	for _, name := range p.ignored {
		d.warning("unknown-variable", "settings", name+" means nothing, and is ignored.", "Check its spelling against docs/reference.md.")
	}
	for _, warning := range p.admin.Warnings() {
		d.warning("doubtful-setting", "settings", warning, "If that is not what you meant, see docs/reference.md.")
	}
	if !slices.ContainsFunc(servers, func(s server) bool { return s.Tier == client.Backup }) {
		d.warning("no-backup", "settings", "There is no backup ring, so add, cas and counters fail while a master node is down.",
			"Set TWINRING_BACKUP, as docs/adoption.md describes.")
	}
	if p.redis == nil {
		d.warning("no-redis", "settings", "There is no Redis, so only the client that made a write knows which node missed it, and this command cannot see repairs.",
			"Set TWINRING_REDIS_URL.")
	}
}

// checkState reports what the journal says of a server that answers.
func (d *diagnosis) checkState(s server) {
	switch subject := s.label(); {
	case disbelieved(s.State):
		d.problem(string(s.State), subject, "It cannot be believed: "+s.Cause+".",
			fmt.Sprintf("Run `twinring wait`, which sweeps it if no client does. `twinring readmit %s` empties it instead.", s.Name))
	case s.State == client.Repairing && s.Pending > 0:
		d.warning("repairing", subject, fmt.Sprintf("It missed writes to %s, and is not read for those until they are repaired.", english.Plural(s.Pending, "key", "")),
			"Any running client that reaches it repairs it within seconds. If the count stays, start one, or find the client that cannot reach it.")
	case s.State == client.Warming:
		d.warning("restarted", subject, fmt.Sprintf("It was restarted or flushed, and holds %s. Its misses fall through to the other tiers until it is refilled.", english.Plural(s.items(), "item", "")),
			"Find out why, unless you did it. `twinring wait` waits for the refill, and runs it if no client does.")
	}
}

// checkService reports a server that answers, but slowly or not for every key.
func (d *diagnosis) checkService(s server, cfg client.Config) {
	if s.Degraded != "" {
		d.problem("degraded", s.label(), "It fails for some keys: "+s.Degraded, remedy(s.Degraded))
	}
	if !s.Slow {
		return
	}
	fix := "Look at its CPU, its swapping and the network on the way."
	if s.Tier == client.Master {
		fix += " Meanwhile the policy option hedge lets the backup answer its reads."
	}
	d.warning("slow", s.label(), fmt.Sprintf("It takes %s to answer, where the timeout is %s. Every write of its keys waits for it.", s.latency(), cfg.Timeout), fix)
}

func syncCommandFor(target client.Source) string {
	if target == client.Master {
		return "twinring sync --from backup --to master"
	}
	return "twinring sync --from master --to " + target.String()
}

// remedy says what to do about a server that failed with this text. The client
// keeps only the text, and servers' refusals have no other form.
func remedy(failure string) string {
	for _, known := range []struct{ signs, fix string }{
		{"the login failed", "Give TWINRING_USERNAME and TWINRING_PASSWORD a pair from the file that memcached's -Y names."},
		{"behind the proxy", "The proxy is up. Check the servers in its own settings."},
		{"master_name", "Correct master_name in TWINRING_REDIS_URL."},
		{"NOAUTH|WRONGPASS|AUTH <password>", "Correct the user and password in TWINRING_REDIS_URL."},
		{"NOPERM|can't run this command|can't access", "Let the Redis user run scripts, and read and write the keys that start with the namespace."},
		{"READONLY", "This is a replica. Point TWINRING_REDIS_URL at the primary, or at Sentinel with redis+sentinel://."},
		{"MOVED|CROSSSLOT", "This is a Redis Cluster. Start TWINRING_REDIS_URL with redis+cluster://."},
		{"OOM", "Redis is full. Raise maxmemory, and set maxmemory-policy to volatile-lru so that old copies make room."},
		{"MISCONF", "Redis cannot save to its disk. Mend that, or turn snapshots off."},
		{"LOADING", "Wait for Redis to finish loading."},
		{"Too many open connections|max number of clients", "Raise its connection limit (memcached's -c, Redis's maxclients)."},
		{"TLS handshake: context", "It takes connections but does not shake hands, so it is frozen, or this port does not speak TLS."},
		{"x509:|tls:|TLS handshake", "Check the TLS variables against the server's certificate, and that this port speaks TLS."},
		{"lookup ", "Correct the host name, or its DNS record."},
		{"connection refused|no such file", "Nothing listens there. Start the server, or correct its address."},
		{"dial ", "The host cannot be reached. Check that it is up, and the routes and firewalls on the way."},
		{"timeout|deadline exceeded", "It takes connections but does not answer in time, so it is frozen, swapping or overloaded. Resume or restart it. If it is merely far away, raise TWINRING_TIMEOUT."},
	} {
		for sign := range strings.SplitSeq(known.signs, "|") {
			if strings.Contains(failure, sign) {
				return known.fix
			}
		}
	}
	return "Check that the right kind of server is on this port, and whether it wants TLS."
}
