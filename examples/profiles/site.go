package main

import (
	"context"
	"database/sql"
	"errors"
	"html/template"
	"net/http"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// A page has three fragments: two of the user's own, and one that all pages share.
const (
	keyPrefix = "page:"
	cardKey   = keyPrefix + "card:"
	postsKey  = keyPrefix + "posts:"
	latestKey = keyPrefix + "latest"

	cardQuery = `SELECT name || ', followed by ' || count(follower)
		FROM users LEFT JOIN follows ON followed = id WHERE id = ? GROUP BY id`
	postsQuery = `SELECT coalesce(group_concat(body, ' / '), '')
		FROM users LEFT JOIN posts ON author = users.id WHERE users.id = ? GROUP BY users.id`
	latestQuery = `SELECT name || ': ' || body FROM posts JOIN users ON users.id = author ORDER BY posts.id DESC LIMIT 1`
)

var page = template.Must(template.New("").Parse(`<!doctype html>
<title>Profile</title>
<h1>{{.Card}}</h1>
<main>{{.Posts}}</main>
<aside>Latest: {{.Latest}}</aside>
`))

// A site serves the profile pages of users 1 to users.
type site struct {
	db       *database
	users    int
	deadline time.Duration // for one request
}

func (s site) handler(cached cache) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /users/{id}", func(w http.ResponseWriter, r *http.Request) {
		id, err := strconv.Atoi(r.PathValue("id"))
		if err != nil {
			http.Error(w, "a user's id is a number", http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), s.deadline)
		defer cancel()
		card, posts := cardKey+strconv.Itoa(id), postsKey+strconv.Itoa(id)
		parts, err := cached(ctx, []string{card, posts, latestKey}, s.loader(map[string]query{
			card: {cardQuery, []any{id}}, posts: {postsQuery, []any{id}}, latestKey: {latestQuery, nil},
		}))
		switch _, exists := parts[card]; {
		case err != nil:
			http.Error(w, "try again later", http.StatusServiceUnavailable)
		case !exists:
			http.Error(w, "no such user", http.StatusNotFound)
		default: // this fails only if the visitor has left
			_ = page.Execute(w, struct{ Card, Posts, Latest string }{parts[card], parts[posts], parts[latestKey]})
		}
	})
	return mux
}

type query struct {
	text string
	args []any
}

// loader runs the queries of the missing fragments side by side.
func (s site) loader(queries map[string]query) loader {
	return func(ctx context.Context, keys []string) (map[string][]byte, error) {
		var (
			running errgroup.Group
			mu      sync.Mutex
			rows    = make(map[string][]byte)
		)
		for _, key := range keys {
			running.Go(func() error {
				text, err := s.db.text(ctx, queries[key].text, queries[key].args...)
				mu.Lock()
				defer mu.Unlock()
				if err == nil {
					rows[key] = []byte(text)
				} else if !errors.Is(err, sql.ErrNoRows) {
					return err
				}
				return nil
			})
		}
		err := running.Wait()
		return rows, err
	}
}
