package nocache

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

const timestampParam = "_t"

// AddTimestamp returns the URL, which may be relative, with a parameter _t of
// the time in Unix nanoseconds, in place of any it had. A proxy that ignores
// Cache-Control has no copy under that URL. The other parameters and the
// fragment keep their order and spelling.
func AddTimestamp(rawURL string, at time.Time) string {
	rest, fragment, hasFragment := strings.Cut(rawURL, "#")
	path, query, _ := strings.Cut(rest, "?")
	params := slices.DeleteFunc(strings.Split(query, "&"), func(param string) bool {
		name, _, _ := strings.Cut(param, "=")
		return param == "" || name == timestampParam
	})
	params = append(params, timestampParam+"="+strconv.FormatInt(at.UnixNano(), 10))
	stamped := path + "?" + strings.Join(params, "&")
	if hasFragment {
		stamped += "#" + fragment
	}
	return stamped
}
