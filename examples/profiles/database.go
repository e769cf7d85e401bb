package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"sync"
	"time"

	_ "modernc.org/sqlite"
)

// SQLite answers far sooner than a loaded database server would, so each query
// keeps its connection for queryTime more. That makes 300 queries a second at best.
const (
	connections = 6
	queryTime   = 20 * time.Millisecond
)

const schema = `
CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE follows (followed INTEGER, follower INTEGER, PRIMARY KEY (followed, follower)) WITHOUT ROWID;
CREATE TABLE posts (id INTEGER PRIMARY KEY, author INTEGER NOT NULL, body TEXT NOT NULL);
CREATE INDEX posts_by_author ON posts (author);

WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < %[1]d)
INSERT INTO users SELECT id, 'User ' || id FROM n;
INSERT INTO follows SELECT id * id %% %[1]d + 1, id FROM users;
INSERT INTO posts (author, body) SELECT id, 'Hello from ' || name FROM users;
INSERT INTO posts (author, body) SELECT id, 'Good morning' FROM users WHERE id %% 3 = 0;`

// A database is the origin. It notes when each query is sent to it.
type database struct {
	*sql.DB

	mu     sync.Mutex
	recent []time.Time // the last second's queries
	peak   int
}

// openDatabase creates a database of made-up users in dir.
func openDatabase(ctx context.Context, dir string, users int) (*database, error) {
	db, err := sql.Open("sqlite", filepath.Join(dir, "profiles.db"))
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	if _, err := db.ExecContext(ctx, fmt.Sprintf(schema, users)); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &database{DB: db}, nil
}

// text runs a query that gives one string, or sql.ErrNoRows.
func (d *database) text(ctx context.Context, query string, args ...any) (text string, err error) {
	d.count()
	conn, err := d.Conn(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	time.Sleep(queryTime)
	err = conn.QueryRowContext(ctx, query, args...).Scan(&text)
	return text, err
}

func (d *database) count() {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	for len(d.recent) > 0 && now.Sub(d.recent[0]) >= time.Second {
		d.recent = d.recent[1:]
	}
	d.recent = append(d.recent, now)
	d.peak = max(d.peak, len(d.recent))
}

// takePeak returns the most queries sent in any one second, and starts counting afresh.
func (d *database) takePeak() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	peak := d.peak
	d.recent, d.peak = nil, 0
	return peak
}

// keys yields the key of every fragment that exists.
func (d *database) keys(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		rows, err := d.QueryContext(ctx, `SELECT ?1 || id FROM users UNION ALL SELECT ?2 || id FROM users UNION ALL SELECT ?3`,
			cardKey, postsKey, latestKey)
		if err != nil {
			yield("", err)
			return
		}
		defer rows.Close()
		for rows.Next() {
			var key string
			if err := rows.Scan(&key); !yield(key, err) {
				return
			}
		}
		if err := rows.Err(); err != nil {
			yield("", err)
		}
	}
}
