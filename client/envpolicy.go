package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// spaces include the no-break and zero-width ones in text pasted from a page.
const spaces = `\s\pZ\x{200B}`

// optionPattern matches a name, its equals sign and its value. A value runs to the
// next separator, unless it is one of the forms that may hold one.
const optionPattern = `(?i)^([a-z][\w-]*)(?:([` + spaces + `]*=[` + spaces + `]*)(` +
	`"[^"]*"|'[^']*'|“[^”]*”|‘[^’]*’|` +
	`(?:(?:master|backup|redis)[\s,+]+)*(?:master|backup|redis)|` +
	`\d{1,3}(?:,\d{3})+(?:/s)?|` +
	`[\d.]+\pZ(?:%|ms|[smhdw])|` +
	`[^,;"'“‘` + spaces + `][^,;` + spaces + `]*` +
	`))?(?:[,;` + spaces + `]+|$)`

// parsePolicy reads options such as `prefix=user: jitter=25% default='{}' shared`.
func parsePolicy(name, text string) (Policy, error) {
	p := Policy{Name: name}
	options, given := p.options(), make(map[string]bool)
	option := regexp.MustCompile(optionPattern)
	for text = strings.TrimLeft(text, " \t\r\n,;"); text != ""; {
		match := option.FindStringSubmatch(text)
		if match == nil {
			return p, fmt.Errorf("option %d is not name=value; put quotes around a value that is empty or has spaces or commas", len(given)+1)
		}
		text = text[len(match[0]):]
		key, equals, value := optionName(match[1]), match[2], match[3]
		set, known := options[key]
		switch {
		case !known:
			which := strconv.Itoa(len(given) + 1) // a lone word may be a stray secret
			if equals != "" {
				which = fmt.Sprintf("%.40q", key)
			}
			return p, fmt.Errorf("option %s is unknown; the options are %s", which, strings.Join(slices.Sorted(maps.Keys(options)), ", "))
		case given[key]:
			return p, fmt.Errorf("%s is given twice", key)
		case key != "waiters" && !strings.HasSuffix(equals, "=") && options[optionName(value)] != nil:
			return p, fmt.Errorf("%s has no value before the next option", key)
		}
		given[key] = true
		if err := set(unquote(value)); err != nil {
			return p, fmt.Errorf("%s: %w", key, err)
		}
	}
	if p.Prefix == "" && name != "default" {
		return p, fmt.Errorf("needs prefix=; only %sDEFAULT covers every other key", policyPrefix)
	}
	return p, nil
}

func optionName(text string) string {
	name, _, _ := strings.Cut(text, "=")
	return strings.ReplaceAll(strings.ToLower(name), "-", "_")
}

func (p *Policy) options() map[string]setter {
	return map[string]setter{
		"prefix":            into(&p.Prefix, parsePrefix),
		"tiers":             p.setTiers,
		"redis_ttl":         into(&p.RedisTTL, parsePositiveDuration),
		"max_stale":         into(&p.MaxStale, parseLimit),
		"local_ttl":         into(&p.LocalTTL, parseDuration),
		"hedge":             into(&p.Hedge, parseDuration),
		"never_expire":      into(&p.NeverExpire, parseSwitch),
		"jitter":            into(&p.Jitter, parseJitter),
		"shared":            into(&p.Shared, parseSwitch),
		"waiters":           into(&p.Waiters, parseWaiters),
		"refresh_ahead":     into(&p.RefreshAhead, parseShare),
		"default":           p.setDefault,
		"rate":              into(&p.Origin.Rate, parseRate),
		"burst":             into(&p.Origin.Burst, parseCount[int]),
		"paced":             into(&p.Origin.Paced, parseSwitch),
		"max_concurrent":    into(&p.Origin.MaxConcurrent, parseCount[int]),
		"max_wait":          into(&p.Origin.MaxWait, parseDuration),
		"break_after":       into(&p.Origin.BreakAfter, parseCount[int]),
		"break_for":         into(&p.Origin.BreakFor, parsePositiveDuration),
		"load_timeout":      into(&p.LoadTimeout, parsePositiveDuration),
		"off_in_outage":     into(&p.OffInOutage, parseSwitch),
		"absent_ttl":        into(&p.AbsentTTL, parseDurationOrNever),
		"filter_capacity":   into(&p.FilterCapacity, parseCount[uint]),
		"filter_error_rate": into(&p.FilterErrorRate, parseShare),
	}
}

func (p *Policy) setTiers(text string) error {
	tiers := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return strings.ContainsRune("+,; \t\r\n", r) })
	p.NoBackup, p.NoRedis = !slices.Contains(tiers, "backup"), !slices.Contains(tiers, "redis")
	if !slices.Contains(tiers, "master") || slices.ContainsFunc(tiers, func(t string) bool { return t != "master" && t != "backup" && t != "redis" }) {
		return errors.New("use master, master+backup, master+redis or master+backup+redis; local_ttl turns the local tier on")
	}
	return nil
}

func (p *Policy) setDefault(text string) error {
	p.Fallback = func(context.Context, string) ([]byte, error) { return []byte(text), nil }
	return nil
}

func parsePrefix(text string) (string, error) {
	if strings.HasSuffix(text, "*") {
		return "", errors.New("is plain text, not a pattern; leave out the *")
	}
	return text, nil
}

func parseWaiters(text string) (Waiters, error) {
	choice, ok := map[string]Waiters{"wait": WaitForLoad, "stale": ServeOldCopy, "default": ServeFallback}[strings.ToLower(text)]
	if !ok {
		return 0, errors.New("use wait, stale or default")
	}
	return choice, nil
}

func parseJitter(text string) (j Jitter, err error) {
	from, to, isRange := strings.Cut(strings.Replace(text, "..", "-", 1), "-")
	if !isRange {
		j.Shorten, err = parseShare(text)
	} else if j.AddMin, err = parseDuration(from); err == nil {
		j.AddMax, err = parseDuration(to)
	}
	if err != nil {
		return j, errors.New("use a share to take off, such as 25%, or a range to add, such as 1s-120s")
	}
	return j, nil
}
