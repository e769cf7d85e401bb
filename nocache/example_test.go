package nocache_test

import (
	"crypto/rand"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/twinring/twinring/nocache"
)

func ExampleHandler() {
	private := nocache.Handler(http.NotFoundHandler())

	w := httptest.NewRecorder()
	private.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/account", nil))
	fmt.Println(w.Code, w.Header().Get("Cache-Control"))
	// Output: 404 must-revalidate,proxy-revalidate,no-store,private,no-cache
}

func ExampleBind() {
	key := make([]byte, 32) // yours is a stored secret, the same on every server
	_, _ = rand.Read(key)
	bind, err := nocache.Bind(nocache.Binding{
		Cookies:  []string{"user", "session"},
		Keys:     [][]byte{key},
		LoginURL: "/login",
	})
	if err != nil {
		log.Fatal(err)
	}

	mux := http.NewServeMux()
	mux.HandleFunc("POST /login", func(w http.ResponseWriter, _ *http.Request) {
		http.SetCookie(w, &http.Cookie{Name: "user", Value: "ann"})
		http.SetCookie(w, &http.Cookie{Name: "session", Value: "anns-session"})
	})
	mux.HandleFunc("GET /account", func(http.ResponseWriter, *http.Request) {})
	shop := bind(mux)

	login := httptest.NewRecorder()
	shop.ServeHTTP(login, httptest.NewRequest(http.MethodPost, "/login", nil))

	for _, session := range []string{"anns-session", "bobs-session"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/account", nil)
		for _, cookie := range login.Result().Cookies() {
			if cookie.Name == "session" {
				cookie.Value = session
			}
			r.AddCookie(cookie)
		}
		shop.ServeHTTP(w, r)
		fmt.Println(session, w.Code, w.Header()["Location"])
	}
	// Output:
	// anns-session 200 []
	// bobs-session 303 [/login]
}

func ExampleAddTimestamp() {
	fmt.Println(nocache.AddTimestamp("/orders?page=2#latest", time.Unix(1700000000, 0)))
	// Output: /orders?page=2&_t=1700000000000000000#latest
}
