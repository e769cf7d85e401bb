package protocol

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// The limits of a Server whose fields are zero.
const (
	DefaultMaxLineBytes  = 256 << 10 // a get of 1,000 of the longest keys
	DefaultMaxValueBytes = 1 << 20
	DefaultMaxConns      = 1024
	DefaultMaxMemory     = 256 << 20
	DefaultStallTimeout  = 30 * time.Second
)

const (
	logInterval = 10 * time.Second // between two log lines with the same message
	acceptPause = 50 * time.Millisecond
)

// Server serves the protocols on sockets. Its fields must not change after the
// first call of a method.
type Server struct {
	Backend Backend
	Logger  *slog.Logger // nil logs nothing
	Version string       // the program's own; it follows the protocol's in replies

	MaxLineBytes  int // a longer command line gets an error and ends the connection
	MaxValueBytes int // a larger value gets an error and is skipped, not buffered
	MaxConns      int // one more connection gets an error and is closed
	// MaxMemory is what all connections together may add to the process. While it
	// is short, one that holds some of it and stalls is closed within half a second.
	MaxMemory int
	// StallTimeout ends a connection that stops halfway through a request, or
	// stops reading its replies. One that is idle between requests stays.
	StallTimeout time.Duration

	once     sync.Once
	started  time.Time
	budget   *budget
	draining context.Context // done once Shutdown is called
	running  context.Context // done once Shutdown stops waiting
	drain    context.CancelFunc
	abort    context.CancelFunc
	handlers sync.WaitGroup

	mu                       sync.Mutex
	conns, accepted, refused int
	lastLogged               map[string]time.Time

	hits, misses, stores, dropped atomic.Int64
}

func (s *Server) init() {
	s.started, s.lastLogged = time.Now(), map[string]time.Time{}
	s.draining, s.drain = context.WithCancel(context.Background())
	s.running, s.abort = context.WithCancel(context.Background())
	var enough bool
	total := cmp.Or(s.MaxMemory, DefaultMaxMemory)
	if s.budget, enough = newBudget(total, s.maxConns(), s.maxValue()); !enough {
		s.log("the memory budget is too small for the limits on connections and values, so it may be passed", slog.Int("bytes", total))
	}
}

// Serve accepts connections until Shutdown, when it returns nil at once, or
// until the listener fails. It closes the listener. One Server may serve several.
func (s *Server) Serve(l net.Listener) error {
	s.once.Do(s.init)
	defer l.Close()
	defer context.AfterFunc(s.draining, func() { _ = l.Close() })()
	for {
		conn, err := l.Accept()
		switch {
		case err == nil:
			s.admit(conn)
		case s.draining.Err() != nil:
			return nil
		case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
			s.log("cannot accept a connection", slog.Any("error", err))
			time.Sleep(acceptPause)
		default:
			return err
		}
	}
}

func (s *Server) maxConns() int { return cmp.Or(s.MaxConns, DefaultMaxConns) }

func (s *Server) maxValue() int { return cmp.Or(s.MaxValueBytes, DefaultMaxValueBytes) }

func (s *Server) admit(conn net.Conn) {
	s.mu.Lock()
	full := s.conns >= s.maxConns()
	admitted := !full && s.draining.Err() == nil
	if admitted {
		s.conns++
		s.accepted++
		s.handlers.Go(func() {
			newSocket(s, conn).serve()
			s.mu.Lock()
			defer s.mu.Unlock()
			s.conns--
		})
	} else {
		s.refused++
	}
	s.mu.Unlock()

	if full {
		s.log("refused a connection over the limit", slog.Int("limit", s.maxConns()))
		_ = conn.SetDeadline(time.Now().Add(acceptPause))
		_, _ = io.WriteString(conn, "ERROR Too many open connections\r\n")
	}
	if !admitted {
		_ = conn.Close()
	}
}

// Shutdown stops accepting, answers the requests that are under way, and
// returns when every connection has closed. If ctx ends first, it closes them,
// waits for their backend calls, and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.once.Do(s.init)
	s.mu.Lock() // so that no handler starts once Wait has begun
	s.drain()
	s.mu.Unlock()
	stop := context.AfterFunc(ctx, s.abort)
	s.handlers.Wait()
	if !stop() {
		return ctx.Err()
	}
	return nil
}

// log drops repeats. Messages are constants, which bounds lastLogged.
func (s *Server) log(message string, attr slog.Attr) {
	s.mu.Lock()
	due := time.Since(s.lastLogged[message]) >= logInterval
	if due {
		s.lastLogged[message] = time.Now()
	}
	s.mu.Unlock()
	if due && s.Logger != nil {
		s.Logger.Warn(message, attr)
	}
}
