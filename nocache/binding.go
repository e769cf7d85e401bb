package nocache

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const minKeyBytes = 32

// A Binding says which cookies [Bind] ties together, and how.
type Binding struct {
	// Cookies names the identity cookies, such as a session and a user id. They
	// must share their lifetime and the attributes below, or a browser would
	// send only some of them.
	Cookies []string
	// Keys are secrets of 32 random bytes or more, the same on every server.
	// The first signs. A signature by any other is accepted, and replaced.
	Keys [][]byte
	// LoginURL is where a mismatch sends the user: an absolute path or URL.
	LoginURL string

	// Name is the name of the cookie that holds the signature. Empty is "binding".
	Name string
	// Path, Domain, Secure and SameSite are those of the identity cookies. They
	// are needed to clear them, and the signature gets the same. An empty Path
	// is "/".
	Path, Domain string
	Secure       bool
	SameSite     http.SameSite

	// Logger is told of each mismatch, without the cookies. Nil is silent.
	Logger *slog.Logger
}

// normalized returns a copy with its defaults filled in, that shares no memory
// with the caller's.
func (b Binding) normalized() Binding {
	var names []string
	for _, name := range b.Cookies {
		if name = strings.TrimSpace(name); name != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	b.Cookies = slices.Compact(names)

	b.Keys = slices.Clone(b.Keys)
	for i, key := range b.Keys {
		b.Keys[i] = bytes.Clone(key)
	}
	b.LoginURL = strings.TrimSpace(b.LoginURL)
	b.Name = cmp.Or(strings.TrimSpace(b.Name), "binding")
	b.Path = cmp.Or(strings.TrimSpace(b.Path), "/")
	b.Domain = strings.TrimSpace(b.Domain)
	b.Logger = cmp.Or(b.Logger, slog.New(slog.DiscardHandler))
	return b
}

// validate reports every field that could not work, and parses LoginURL.
func (b Binding) validate() (login *url.URL, err error) {
	var errs []error
	reject := func(bad bool, format string, args ...any) {
		if bad {
			errs = append(errs, fmt.Errorf("nocache: "+format, args...))
		}
	}
	reject(len(b.Cookies) == 0, "Cookies names no cookie")
	reject(slices.Contains(b.Cookies, b.Name), "Name %q is also in Cookies", b.Name)
	for _, name := range b.allCookies() {
		err := b.cookie(name, "", 0).Valid()
		reject(err != nil, "cookie %q: %w", name, err)
		host, secure := strings.HasPrefix(name, "__Host-"), strings.HasPrefix(name, "__Secure-")
		reject((host || secure) && !b.Secure, "browsers take cookie %q only with Secure", name)
		reject(host && (b.Path != "/" || b.Domain != ""), `browsers take cookie %q only with Path "/" and no Domain`, name)
	}
	reject(!strings.HasPrefix(b.Path, "/"), `Path %q must start with "/"`, b.Path)
	reject(b.SameSite == http.SameSiteNoneMode && !b.Secure, "browsers take SameSite=None only with Secure")

	reject(len(b.Keys) == 0, "Keys holds no key")
	for i, key := range b.Keys {
		reject(len(key) < minKeyBytes, "Keys[%d] has %d bytes; it needs at least %d", i, len(key), minKeyBytes)
	}

	login, err = url.Parse(b.LoginURL)
	reject(err != nil || login.Host == "" && !strings.HasPrefix(login.Path, "/"),
		`LoginURL must be a path such as "/login", or a whole URL`)
	return login, errors.Join(errs...)
}

// allCookies names the identity cookies and the signature.
func (b Binding) allCookies() []string { return slices.Concat(b.Cookies, []string{b.Name}) }

func (b Binding) cookie(name, value string, maxAge int) *http.Cookie {
	return &http.Cookie{
		Name: name, Value: value, MaxAge: maxAge, HttpOnly: true,
		Path: b.Path, Domain: b.Domain, Secure: b.Secure, SameSite: b.SameSite,
	}
}
