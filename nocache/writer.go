package nocache

import (
	"bufio"
	"errors"
	"net"
	"net/http"
)

// serve runs next, and gives edit the last word on the response's header. It
// may call edit more than once.
func serve(next http.Handler, w http.ResponseWriter, r *http.Request, edit func(http.Header)) {
	// For a handler that writes nothing or panics, and for outer middleware
	// that holds the header back until the handler returns.
	defer func() { edit(w.Header()) }()
	next.ServeHTTP(&writer{ResponseWriter: w, edit: edit}, r)
}

// A writer edits the header just before anything that sends it.
//
// It has Flush and Hijack even if the writer below does not: otherwise a
// ResponseController would unwrap its way past, and send the header unedited.
type writer struct {
	http.ResponseWriter
	edit func(http.Header)
	sent bool
}

func (w *writer) prepare() {
	if !w.sent {
		w.edit(w.Header())
	}
}

func (w *writer) WriteHeader(status int) {
	w.prepare()
	w.sent = w.sent || status >= http.StatusOK // another header follows a 1xx
	w.ResponseWriter.WriteHeader(status)
}

func (w *writer) Write(p []byte) (int, error) {
	w.prepare()
	w.sent = true
	return w.ResponseWriter.Write(p)
}

func (w *writer) Flush() { _ = w.FlushError() }

func (w *writer) FlushError() error {
	w.prepare()
	err := http.NewResponseController(w.ResponseWriter).Flush()
	w.sent = w.sent || !errors.Is(err, http.ErrNotSupported)
	return err
}

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.prepare()
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

func (w *writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }
