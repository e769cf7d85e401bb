package nocache

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const (
	// The signature must outlast the cookies it binds, and is harmless without
	// them, so it gets the longest life that browsers allow.
	signatureMaxAge = 400 * 24 * 60 * 60
	expireNow       = -1
)

// Bind returns middleware that does what [Handler] does, and ties the identity
// cookies together with an HMAC in one more cookie.
//
// A response that sets or deletes an identity cookie gets a new signature, so
// wrap the login and logout handlers too. A request with no identity cookie
// passes. One whose cookies do not match their signature, or have none, has
// them cleared and is redirected to log in.
func Bind(b Binding) (func(http.Handler) http.Handler, error) {
	b = b.normalized()
	login, err := b.validate()
	if err != nil {
		return nil, err
	}
	return func(next http.Handler) http.Handler {
		return Handler(&binder{Binding: b, login: login, next: next})
	}, nil
}

type binder struct {
	Binding
	login *url.URL
	next  http.Handler
}

func (b *binder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id, ok := identityOf(r, b.Cookies)
	signer := 0
	if len(id) > 0 {
		signer = id.signer(b.Keys, r.CookiesNamed(b.Name))
	}
	if !ok || signer < 0 {
		b.Logger.WarnContext(r.Context(), "identity cookies do not match their signature; clearing them")
		for _, name := range b.allCookies() {
			http.SetCookie(w, b.cookie(name, "", expireNow))
		}
		// Redirecting the login page to itself would loop for as long as the
		// browser keeps a cookie that we cannot clear.
		if !b.isLogin(r) {
			http.Redirect(w, r, b.LoginURL, http.StatusSeeOther)
			return
		}
		r, id = b.withoutIdentity(r), nil
	}
	serve(b.next, w, r, func(h http.Header) { b.sign(h, id, signer > 0) })
}

// sign adds the signature of the identity that the response leaves the browser
// with, if that needs a new one. It replaces any that it added before.
func (b *binder) sign(h http.Header, before identity, oldKey bool) {
	lines := h.Values("Set-Cookie")
	id, touched := before.after(lines, b.Cookies)
	if !touched && !oldKey {
		return
	}
	signature := b.cookie(b.Name, "", expireNow)
	if len(id) > 0 {
		signature = b.cookie(b.Name, id.signature(b.Keys[0]), signatureMaxAge)
	}
	lines = slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return strings.HasPrefix(line, b.Name+"=") })
	h["Set-Cookie"] = append(lines, signature.String())
}

func (b *binder) isLogin(r *http.Request) bool {
	return r.URL.Path == cmp.Or(b.login.Path, "/") && (b.login.Host == "" || strings.EqualFold(b.login.Host, r.Host))
}

func (b *binder) withoutIdentity(r *http.Request) *http.Request {
	anonymous := r.Clone(r.Context())
	anonymous.Header.Del("Cookie")
	var kept []string
	for _, c := range r.Cookies() {
		if !slices.Contains(b.Cookies, c.Name) {
			kept = append(kept, c.String())
		}
	}
	if len(kept) > 0 {
		anonymous.Header.Set("Cookie", strings.Join(kept, "; "))
	}
	return anonymous
}
