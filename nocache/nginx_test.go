//go:build extras

package nocache_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/nocache"
)

const (
	shopURL = "http://127.0.0.1"

	// A proxy set up like this obeys nothing that the origin says.
	deaf = "proxy_ignore_headers Cache-Control Set-Cookie;"

	nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {}
http {
	access_log off;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	uwsgi_temp_path uwsgi;
	scgi_temp_path scgi;
	proxy_cache_path cache keys_zone=pages:1m;
	server {
		listen unix:%s;
		location / {
			proxy_pass %s;
			proxy_cache pages;
			proxy_cache_valid any 1m;
			%s
		}
	}
}`
)

// behindNginx puts a caching nginx in front of the shop, and returns the
// browsers of two users who have logged in through it.
func behindNginx(t *testing.T, shop http.Handler, directives string) (ann, bob *http.Client) {
	t.Helper()
	dir, err := os.MkdirTemp("", "nginx") //nolint:usetesting // t.TempDir can be too long for a socket
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket, config := filepath.Join(dir, "socket"), filepath.Join(dir, "nginx.conf")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, nginxConfig, socket, start(t, shop).URL, directives), 0o600))

	nginx := exec.CommandContext(t.Context(), "nginx", "-e", "stderr", "-p", dir, "-c", config)
	nginx.Stderr = t.Output()
	require.NoError(t, nginx.Start(), "this test needs nginx on PATH")
	t.Cleanup(func() { _ = nginx.Wait() })

	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
	t.Cleanup(transport.CloseIdleConnections)
	require.Eventually(t, func() bool {
		conn, err := transport.DialContext(t.Context(), "", "")
		return err == nil && conn.Close() == nil
	}, 20*time.Second, 10*time.Millisecond)

	ann, bob = newBrowser(t, transport), newBrowser(t, transport)
	page(t, ann, "/login?set=user=ann&set=session=s-ann")
	page(t, bob, "/login?set=user=bob&set=session=s-bob")
	return ann, bob
}

func page(t *testing.T, browser *http.Client, path string) string {
	t.Helper()
	_, _, body := get(t, browser, shopURL+path)
	return body
}

const annsPage, bobsPage = "/me [user=ann session=s-ann]", "/me [user=bob session=s-bob]"

func TestNginxMixesUpPagesOnlyWithoutTheMiddleware(t *testing.T) {
	for name, carelessly := range map[string]func(http.Header){
		"no header":       func(http.Header) {},
		"public":          func(h http.Header) { h.Set("Cache-Control", "public, max-age=60") },
		"X-Accel-Expires": func(h http.Header) { h.Set("X-Accel-Expires", "60") },
	} {
		for _, status := range []int{http.StatusOK, http.StatusInternalServerError} {
			t.Run(fmt.Sprint(name, "/", status), func(t *testing.T) {
				shop := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if r.URL.Path == "/me" {
						carelessly(w.Header())
						w.WriteHeader(status)
					}
					site(w, r)
				})
				ann, bob := behindNginx(t, shop, "")
				assert.Equal(t, annsPage, page(t, ann, "/me"))
				assert.Equal(t, annsPage, page(t, bob, "/me"), "without the middleware")

				ann, bob = behindNginx(t, nocache.Handler(shop), "")
				assert.Equal(t, annsPage, page(t, ann, "/me"))
				assert.Equal(t, bobsPage, page(t, bob, "/me"))
			})
		}
	}
}

func TestTimestampGetsPastADeafNginx(t *testing.T) {
	ann, bob := behindNginx(t, nocache.Handler(http.HandlerFunc(site)), deaf)
	assert.Equal(t, annsPage, page(t, ann, "/me"))
	assert.Equal(t, annsPage, page(t, bob, "/me"), "without a timestamp")
	assert.Equal(t, annsPage, page(t, ann, nocache.AddTimestamp("/me", time.Now())))
	assert.Equal(t, bobsPage, page(t, bob, nocache.AddTimestamp("/me", time.Now())))
}

func TestBindingCatchesASessionThatADeafNginxHandsOn(t *testing.T) {
	shop := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if session, err := r.Cookie("session"); err == nil && r.URL.Path == "/renew" {
			http.SetCookie(w, session)
		}
		site(w, r)
	})
	bobsNextPage := func(shop http.Handler) string {
		ann, bob := behindNginx(t, shop, deaf)
		page(t, ann, "/renew")
		page(t, bob, "/renew")
		return page(t, bob, "/me")
	}
	assert.Equal(t, "/me [user=bob session=s-ann]", bobsNextPage(nocache.Handler(shop)))
	assert.Equal(t, "/login []", bobsNextPage(bound(t, binding(oldKey), shop)))
}
