package client

import (
	"errors"
	"fmt"
	"math"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/xhit/go-str2duration/v2"
)

// These parsers take values as people type them. Their errors never quote the
// value, which may be a password pasted into the wrong variable.

type setter func(text string) error

func into[T any](field *T, parse func(string) (T, error)) setter {
	return func(text string) (err error) {
		*field, err = parse(text)
		return err
	}
}

// unquote removes the quotes around a value, which some env files leave there.
func unquote(text string) string {
	for _, pair := range [][2]string{{`"`, `"`}, {"'", "'"}, {"“", "”"}, {"‘", "’"}} {
		if inner, ok := strings.CutPrefix(text, pair[0]); ok {
			if inner, ok = strings.CutSuffix(inner, pair[1]); ok {
				return inner
			}
		}
	}
	return text
}

func compact(text string) string { return strings.ToLower(strings.Join(strings.Fields(text), "")) }

func parseText(text string) (string, error)   { return text, nil }
func parseList(text string) ([]string, error) { return []string{text}, nil }

func parseName(text string) (string, error) {
	return strings.Join(strings.Fields(strings.ReplaceAll(text, "_", " ")), "-"), nil
}

func parseServerName(text string) (string, error) {
	if !regexp.MustCompile(`^[\w.-]+$`).MatchString(text) && net.ParseIP(text) == nil {
		return "", errors.New("use the name in the servers' certificate, with no port")
	}
	return text, nil
}

// parseOff is for a switch whose field says the opposite, so that its zero value is on.
func parseOff(text string) (bool, error) {
	on, err := parseSwitch(text)
	return !on, err
}

func parseSwitch(text string) (bool, error) {
	switch compact(text) {
	case "", "1", "true", "yes", "on": // an option with no value is on
		return true, nil
	case "0", "false", "no", "off":
		return false, nil
	}
	return false, errors.New("use true or false")
}

func parseDuration(text string) (time.Duration, error) {
	d, err := str2duration.ParseDuration(compact(text))
	if err != nil || d < 0 {
		return 0, errors.New("use a duration with a unit, such as 200ms, 90s, 15m, 8h or 7d")
	}
	return d, nil
}

func parsePositiveDuration(text string) (time.Duration, error) {
	d, err := parseDuration(text)
	if err == nil && d == 0 {
		err = errors.New("must be more than zero")
	}
	return d, err
}

func parseDurationOrNever(text string) (time.Duration, error) {
	d, err := parseDuration(text)
	if word := compact(text); word == "never" || word == "off" || err == nil && d == 0 {
		return Never, nil
	}
	if err != nil {
		return 0, fmt.Errorf("%w, or never", err)
	}
	return d, nil
}

func parseLimit(text string) (time.Duration, error) {
	if compact(text) == "uncapped" {
		return Uncapped, nil
	}
	d, err := parseDurationOrNever(text)
	if err != nil {
		return 0, fmt.Errorf("%w, or uncapped", err)
	}
	return d, nil
}

func parseCount[T int | uint](text string) (T, error) {
	if regexp.MustCompile(`^\d{1,3}([,_ ]\d{3})+$`).MatchString(text) {
		text = strings.NewReplacer(",", "", "_", "", " ", "").Replace(text)
	}
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil || n == 0 {
		return 0, errors.New("use a whole number from 1 to 2 billion")
	}
	return T(n), nil
}

func parseBytes(text string) (int64, error) {
	n, err := humanize.ParseBytes(text)
	// A small bare number is megabytes to those who know memcached's -m.
	if err != nil || n < 64<<10 || n > math.MaxInt64 || strings.Contains(text, ",") {
		return 0, errors.New("use a size of at least 64KiB, such as 64MiB or 1.5GB")
	}
	return int64(n), nil
}

func parseRate(text string) (float64, error) {
	text = strings.TrimSuffix(compact(text), "/s")
	if n, err := parseCount[int](text); err == nil {
		return float64(n), nil
	}
	rate, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, errors.New("use a number of loads a second")
	}
	return rate, nil
}

func parseShare(text string) (float64, error) {
	number, isPercent := strings.CutSuffix(compact(text), "%")
	share, err := strconv.ParseFloat(number, 64)
	if isPercent {
		share /= 100
	}
	if inRange := share >= 0 && share < 1; err != nil || !inRange {
		return 0, errors.New("use a share below one, such as 1% or 0.01")
	}
	return share, nil
}
