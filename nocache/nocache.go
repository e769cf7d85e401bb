// Package nocache keeps a caching proxy from showing one user another's page.
//
// [Handler] forbids caching. [Bind] does that too, and catches identity cookies
// that got mixed up anyway. [AddTimestamp] makes a URL that no proxy has seen.
package nocache

import (
	"net/http"
	"strings"
)

const cacheControl = "must-revalidate,proxy-revalidate,no-store,private,no-cache"

// Handler sets
//
//	Cache-Control: must-revalidate,proxy-revalidate,no-store,private,no-cache
//
// on every response of next, whatever next set. It also removes the headers
// that some proxies obey instead: Expires, X-Accel-Expires, Surrogate-Control,
// Edge-Control and those like CDN-Cache-Control.
//
// Nothing is buffered. Flushing, hijacking and [http.ResponseController] work.
func Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serve(next, w, r, forbidCaching)
	})
}

func forbidCaching(h http.Header) {
	for name := range h {
		if controlsCaching(name) {
			delete(h, name)
		}
	}
	h.Set("Cache-Control", cacheControl)
}

// controlsCaching ignores case, since a handler can write to the map directly.
func controlsCaching(name string) bool {
	switch name = strings.ToLower(name); name {
	case "cache-control", "expires", "x-accel-expires", "surrogate-control", "edge-control":
		return true
	default:
		return strings.HasSuffix(name, "-cache-control")
	}
}
