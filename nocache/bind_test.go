package nocache_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/nocache"
)

var (
	oldKey = bytes.Repeat([]byte("o"), 32)
	newKey = bytes.Repeat([]byte("n"), 32)
)

// annSignature is the stored format: session=s-ann and user=ann, under oldKey.
const (
	annSignature = "v1.VVOK47gLwiA8gwRMY7GOsMoKH7lPY7vqRXvOExNon3Y"
	annCookies   = "session=s-ann; user=ann; binding=" + annSignature
)

func binding(keys ...[]byte) nocache.Binding {
	return nocache.Binding{Cookies: []string{"user", "session"}, Keys: keys, LoginURL: "/login"}
}

// site sets the cookies in its "set" parameters, and shows those it was sent.
func site(w http.ResponseWriter, r *http.Request) {
	for _, line := range r.URL.Query()["set"] {
		w.Header().Add("Set-Cookie", line)
	}
	var seen []string
	for _, c := range r.Cookies() {
		if c.Name != "binding" {
			seen = append(seen, c.String())
		}
	}
	w.Header().Set("Content-Type", "text/plain")
	fmt.Fprint(w, r.URL.Path, " ", seen)
}

func bound(t *testing.T, b nocache.Binding, next http.HandlerFunc) http.Handler {
	t.Helper()
	middleware, err := nocache.Bind(b)
	require.NoError(t, err)
	return middleware(next)
}

func visit(h http.Handler, target, cookies string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, target, nil)
	r.Header.Set("Cookie", cookies)
	h.ServeHTTP(w, r)
	return w
}

func setCookies(w *httptest.ResponseRecorder) []string { return w.Result().Header["Set-Cookie"] }

func newBrowser(t *testing.T, transport http.RoundTripper) *http.Client {
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	return &http.Client{Jar: jar, Transport: transport, Timeout: 20 * time.Second}
}

func TestStoredFormat(t *testing.T) {
	b := binding(oldKey)
	b.Path, b.Domain, b.Secure, b.SameSite = "/shop", "a.test", true, http.SameSiteLaxMode
	assert.Equal(t, []string{
		"user=ann", "session=s-ann",
		"binding=" + annSignature + "; Path=/shop; Domain=a.test; Max-Age=34560000; HttpOnly; Secure; SameSite=Lax",
	}, setCookies(visit(bound(t, b, site), "/?set=user=ann&set=session=s-ann", "")))
}

func TestSignatureFollowsTheCookies(t *testing.T) {
	server := start(t, bound(t, binding(oldKey), site))
	browser := newBrowser(t, server.Client().Transport)
	for _, step := range []struct{ query, want string }{
		{"", "[]"},
		{"set=user=ann&set=session=1", "[user=ann session=1]"},
		{"set=session=2&set=session=%223%22", `[user=ann session="3"]`},
		{"set=session=4%3BMax-Age=60%3BExpires=Thu,+01+Jan+1970+00:00:01+GMT", "[user=ann session=4]"},
		{"set=session=5%3BExpires=Thu,+01+Jan+1970+00:00:01+GMT", "[user=ann]"},
		{"set=session=", "[user=ann session=]"},
		{"set=theme=dark", "[user=ann session= theme=dark]"},
		{"set=user=x%3BMax-Age=0&set=session=%3BMax-Age=0", "[theme=dark]"},
	} {
		get(t, browser, server.URL+"/?"+step.query)
		_, header, body := get(t, browser, server.URL+"/me")
		require.Equal(t, "/me "+step.want, body, step.query)
		assert.Equal(t, private, header.Get("Cache-Control"))
		assert.Empty(t, header["Set-Cookie"])
	}
	assert.Len(t, browser.Jar.Cookies(httptest.NewRequest(http.MethodGet, server.URL, nil).URL), 1, "logging out drops the signature")
}

func TestMismatchClearsAndRedirects(t *testing.T) {
	var log bytes.Buffer
	b := binding(oldKey)
	b.Logger = slog.New(slog.NewTextHandler(&log, nil))
	h := bound(t, b, site)
	for _, fine := range []string{annCookies, annCookies + "; user=ann", "binding=stale; " + annCookies, "binding=stale"} {
		require.Equal(t, http.StatusOK, visit(h, "/me", fine).Code, fine)
	}
	assert.Empty(t, log.String())

	const signature = "; binding=" + annSignature
	for name, cookies := range map[string]string{
		"another's session": "session=s-bob; user=ann" + signature,
		"swapped":           "session=ann; user=s-ann" + signature,
		"one missing":       "user=ann" + signature,
		"two users":         annCookies + "; user=bob",
		"unsigned":          "session=s-ann; user=ann",
		"cut short":         annCookies[:len(annCookies)-1],
		"a later format":    strings.Replace(annCookies, "v1.", "v2.", 1),
	} {
		w := visit(h, "/me", cookies)
		assert.Equal(t, http.StatusSeeOther, w.Code, name)
		assert.Equal(t, "/login", w.Header().Get("Location"), name)
		assert.Equal(t, private, w.Result().Header.Get("Cache-Control"), name)
		assert.NotContains(t, w.Body.String(), "ann", name)
		assert.Equal(t, []string{
			"session=; Path=/; Max-Age=0; HttpOnly", "user=; Path=/; Max-Age=0; HttpOnly", "binding=; Path=/; Max-Age=0; HttpOnly",
		}, setCookies(w), name)
	}
	assert.Equal(t, 7, strings.Count(log.String(), "do not match"))
	assert.NotContains(t, log.String(), "ann")
}

func TestLoginPageIsServedToAStranger(t *testing.T) {
	const mixed = "session=s-bob; user=bob; theme=dark"
	h := bound(t, binding(oldKey), site)
	assert.Equal(t, "/login [theme=dark]", visit(h, "/login", mixed).Body.String())

	lines := setCookies(visit(h, "/login?set=user=ann&set=session=s-ann", mixed))
	assert.Contains(t, lines[len(lines)-1], annSignature)

	elsewhere := binding(oldKey)
	elsewhere.LoginURL = "https://accounts.test"
	assert.Equal(t, http.StatusSeeOther, visit(bound(t, elsewhere, site), "/", mixed).Code)
}

func TestKeyRotation(t *testing.T) {
	before, during, after := bound(t, binding(oldKey, newKey), site), bound(t, binding(newKey, oldKey), site), bound(t, binding(newKey), site)
	w := visit(during, "/me", annCookies)
	require.Equal(t, http.StatusOK, w.Code)
	require.Len(t, setCookies(w), 1)
	renewed := "session=s-ann; user=ann; binding=" + w.Result().Cookies()[0].Value

	assert.Equal(t, http.StatusOK, visit(before, "/me", renewed).Code)
	assert.Equal(t, http.StatusOK, visit(after, "/me", renewed).Code)
	assert.Equal(t, http.StatusSeeOther, visit(after, "/me", annCookies).Code)
}

func TestBindingAsPeopleTypeIt(t *testing.T) {
	b := nocache.Binding{Cookies: strings.Split(" user, session,,user", ","), Keys: [][]byte{oldKey}, LoginURL: " /login\n"}
	h := bound(t, b, site)
	assert.Equal(t, http.StatusOK, visit(h, "/me", annCookies).Code)
	assert.Equal(t, "/login", visit(h, "/me", "user=ann").Header().Get("Location"))
}

func TestBindRejectsBadSettings(t *testing.T) {
	for want, spoil := range map[string]func(*nocache.Binding){
		"names no cookie":        func(b *nocache.Binding) { b.Cookies = []string{" "} },
		`cookie "a,b"`:           func(b *nocache.Binding) { b.Cookies = []string{"a,b"} },
		"is also in Cookies":     func(b *nocache.Binding) { b.Name = "user" },
		"holds no key":           func(b *nocache.Binding) { b.Keys = nil },
		"Keys[1] has 6 bytes":    func(b *nocache.Binding) { b.Keys = append(b.Keys, []byte("secret")) },
		"LoginURL must be":       func(b *nocache.Binding) { b.LoginURL = "login" },
		"or a whole URL":         func(b *nocache.Binding) { b.LoginURL = "http://[" },
		"invalid Cookie.Domain":  func(b *nocache.Binding) { b.Domain = "https://a.test" },
		`must start with "/"`:    func(b *nocache.Binding) { b.Path = "shop" },
		`id" only with Secure`:   func(b *nocache.Binding) { b.Cookies = []string{"__Secure-id"} },
		"no Domain":              func(b *nocache.Binding) { b.Name, b.Secure, b.Domain = "__Host-b", true, "a.test" },
		"SameSite=None only wit": func(b *nocache.Binding) { b.SameSite = http.SameSiteNoneMode },
	} {
		b := binding(oldKey)
		spoil(&b)
		_, err := nocache.Bind(b)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
}
