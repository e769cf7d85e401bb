package nocache_test

import (
	"bufio"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/twinring/twinring/nocache"
)

const private = "must-revalidate,proxy-revalidate,no-store,private,no-cache"

func start(t *testing.T, h http.Handler) *httptest.Server {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	server.Client().Timeout = 20 * time.Second
	server.Client().CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return server
}

func get(t *testing.T, client *http.Client, url string) (status int, header http.Header, body string) {
	t.Helper()
	resp, err := client.Get(url)
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp.StatusCode, resp.Header, string(text)
}

func inviteCaching(h http.Header) {
	h.Set("Cache-Control", "public, max-age=60")
	h["cache-control"] = []string{"s-maxage=60"}
	h.Set("Expires", "Fri, 01 Jan 2100 00:00:00 GMT")
	h.Set("X-Accel-Expires", "60")
	h.Set("Surrogate-Control", "max-age=60")
	h.Set("Edge-Control", "cache-maxage=60s")
	h.Set("CDN-Cache-Control", "max-age=60")
}

// unwrapOnly is outer middleware that leaves flushing to ResponseController.
type unwrapOnly struct{ http.ResponseWriter }

func (w unwrapOnly) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestEveryResponseIsPrivate(t *testing.T) {
	outers := map[string]func(http.Handler) http.Handler{
		"alone":     func(h http.Handler) http.Handler { return h },
		"buffering": func(h http.Handler) http.Handler { return http.TimeoutHandler(h, time.Minute, "") },
		"wrapping": func(h http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h.ServeHTTP(unwrapOnly{w}, r) })
		},
	}
	for name, c := range map[string]struct {
		status  int
		respond http.HandlerFunc
	}{
		"nothing":  {200, func(http.ResponseWriter, *http.Request) {}},
		"body":     {200, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hi") }},
		"error":    {500, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no", http.StatusInternalServerError) }},
		"redirect": {301, http.RedirectHandler("/there", http.StatusMovedPermanently).ServeHTTP},
		"no file":  {404, http.FileServer(http.Dir(t.TempDir() + "/none")).ServeHTTP},
		"content": {200, func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(w, r, "a.txt", time.Now(), strings.NewReader("hi"))
		}},
		"flush": {200, func(w http.ResponseWriter, _ *http.Request) { _ = http.NewResponseController(w).Flush() }},
		"set late": {200, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusOK)
			inviteCaching(w.Header())
		}},
		"early hints": {0, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			inviteCaching(w.Header())
			_, _ = io.WriteString(w, "hi")
		}},
	} {
		for outerName, outer := range outers {
			t.Run(name+"/"+outerName, func(t *testing.T) {
				server := start(t, outer(nocache.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					inviteCaching(w.Header())
					w.Header().Set("X-Mine", "kept")
					c.respond(w, r)
				}))))
				status, header, _ := get(t, server.Client(), server.URL)
				if c.status != 0 {
					assert.Equal(t, c.status, status)
				}
				for _, ordinary := range []string{"Date", "Content-Length", "Content-Type", "Location", "Last-Modified", "Accept-Ranges", "X-Content-Type-Options"} {
					header.Del(ordinary)
				}
				assert.Equal(t, http.Header{"Cache-Control": {private}, "X-Mine": {"kept"}}, header)
			})
		}
	}
}

func TestRecoveredPanicIsPrivate(t *testing.T) {
	w := httptest.NewRecorder()
	assert.Panics(t, func() {
		nocache.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			inviteCaching(w.Header())
			panic("bug")
		})).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	})
	http.Error(w, "sorry", http.StatusInternalServerError)
	assert.Equal(t, []string{private}, w.Result().Header["Cache-Control"])
}

func TestStreaming(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(nocache.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.NoError(t, http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute)))
			_, _ = io.WriteString(w, "first\n")
			if flusher, ok := w.(http.Flusher); assert.True(t, ok) {
				flusher.Flush()
			}
			<-r.Context().Done() // so the line can only have come by the flush
		})))
		server.EnableHTTP2 = http2
		server.StartTLS()
		t.Cleanup(server.Close)
		server.Client().Timeout = 20 * time.Second

		resp, err := server.Client().Get(server.URL)
		require.NoError(t, err)
		line, err := bufio.NewReader(resp.Body).ReadString('\n')
		require.NoError(t, resp.Body.Close())
		require.NoError(t, err)
		assert.Equal(t, "first\n", line)
		assert.Equal(t, private, resp.Header.Get("Cache-Control"))
		assert.Equal(t, http2, resp.ProtoMajor == 2)
	}
}

func TestHijacking(t *testing.T) {
	server := start(t, nocache.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\nraw")
		}
	})))
	_, _, body := get(t, server.Client(), server.URL)
	assert.Equal(t, "raw", body)
}

func TestAddTimestamp(t *testing.T) {
	for url, want := range map[string]string{
		"":                        "?_t=1000000002",
		"/me":                     "/me?_t=1000000002",
		"/me?":                    "/me?_t=1000000002",
		"/me?z=%2f+&a;b&z=名":      "/me?z=%2f+&a;b&z=名&_t=1000000002",
		"/me?_t=1&_tab=2&_t":      "/me?_tab=2&_t=1000000002",
		"https://a.test/me#x?y=1": "https://a.test/me?_t=1000000002#x?y=1",
	} {
		assert.Equal(t, want, nocache.AddTimestamp(url, time.Unix(1, 2)))
	}
}
