package tier

import (
	"sync/atomic"
	"time"
)

// A LastTime remembers when something last happened. The zero value means never. It is safe for concurrent use.
type LastTime struct{ at atomic.Pointer[time.Time] }

// Note says that it has just happened.
func (l *LastTime) Note() { l.at.Store(new(time.Now())) }

// NoteAt says that it happened then.
func (l *LastTime) NoteAt(t time.Time) { l.at.Store(&t) }

// Within reports whether it happened less than d ago.
func (l *LastTime) Within(d time.Duration) bool {
	at := l.at.Load()
	return at != nil && Since(*at) < d
}
