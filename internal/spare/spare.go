// Package spare keeps the working memory of finished calls for the next ones. That spares the
// garbage collector, and the memory is more likely to be in the processor's cache.
package spare

import "sync"

// A Pool is a [sync.Pool] of one type. The zero value is ready.
type Pool[T any] struct{ pool sync.Pool }

// Get returns what some caller has put back, as it was left, or else a zero T.
func (p *Pool[T]) Get() *T {
	if spare, ok := p.pool.Get().(*T); ok {
		return spare
	}
	return new(T)
}

// Put takes back a T that nothing refers to any more.
func (p *Pool[T]) Put(spare *T) { p.pool.Put(spare) }
