package nocache

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

const signatureVersion = "v1."

// An identity is the values of the identity cookies, by name. An empty cookie
// counts as absent.
type identity map[string]string

// identityOf reads a request's cookies. It is not ok if a name has two values,
// since the application might believe either.
func identityOf(r *http.Request, names []string) (id identity, ok bool) {
	id = identity{}
	for _, name := range names {
		var values []string
		for _, c := range r.CookiesNamed(name) {
			values = append(values, strings.TrimSpace(c.Value))
		}
		if values = slices.Compact(values); len(values) > 1 {
			return nil, false
		}
		if len(values) == 1 && values[0] != "" {
			id[name] = values[0]
		}
	}
	return id, true
}

// after returns what the browser will hold once it has obeyed a response's
// Set-Cookie lines, and whether any of them is about the identity.
func (id identity) after(setCookies, names []string) (next identity, touched bool) {
	next = identity{}
	maps.Copy(next, id)
	for _, line := range setCookies {
		c, err := http.ParseSetCookie(line)
		if err != nil || !slices.Contains(names, c.Name) {
			continue
		}
		touched = true
		expired := c.MaxAge < 0 || c.MaxAge == 0 && !c.Expires.IsZero() && c.Expires.Before(time.Now())
		if next[c.Name] = strings.TrimSpace(c.Value); next[c.Name] == "" || expired {
			delete(next, c.Name)
		}
	}
	return next, touched
}

// signature is the value of the binding cookie; docs/nocache.md gives its format.
func (id identity) signature(key []byte) string {
	text := []byte(signatureVersion)
	for _, name := range slices.Sorted(maps.Keys(id)) {
		text = fmt.Appendf(text, "%s=%s;", name, id[name]) // no name has "=", and no value ";"
	}
	mac := hmac.New(sha256.New, key)
	mac.Write(text)
	return signatureVersion + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// signer returns the index of the key that made one of the signatures, or -1.
func (id identity) signer(keys [][]byte, signatures []*http.Cookie) int {
	return slices.IndexFunc(keys, func(key []byte) bool {
		want := []byte(id.signature(key))
		return slices.ContainsFunc(signatures, func(c *http.Cookie) bool { return hmac.Equal(want, []byte(c.Value)) })
	})
}
