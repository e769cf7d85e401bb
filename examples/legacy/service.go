package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"strconv"
	"sync"

	"github.com/bradfitz/gomemcache/memcache"
)

const maxNameBytes = 1024

type service struct {
	mc *memcache.Client

	mu    sync.Mutex
	names map[int][]byte // stands in for a database
}

func newService(mc *memcache.Client) http.Handler {
	s := &service{mc: mc, names: map[int][]byte{1: []byte("Kettle"), 2: []byte("Teapot")}}
	mux := http.NewServeMux()
	mux.Handle("GET /products/{id}", s.product(s.show))
	mux.Handle("PUT /products/{id}", s.product(s.rename))
	mux.Handle("POST /products/{id}/likes", s.product(s.like))
	return mux
}

func (s *service) product(handle func(http.ResponseWriter, *http.Request, int) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		id, err := strconv.Atoi(r.PathValue("id"))
		if err != nil || id < 1 || id > 2 {
			http.Error(w, "the products are 1 and 2", http.StatusNotFound)
		} else if err := handle(w, r, id); err != nil {
			log.Print(err)
			http.Error(w, "the cache is down", http.StatusServiceUnavailable)
		}
	}
}

func (s *service) show(w http.ResponseWriter, _ *http.Request, id int) error {
	key := fmt.Sprint("product:", id)
	item, err := s.mc.Get(key)
	w.Header().Set("X-Cache", "hit")
	if err == memcache.ErrCacheMiss { //nolint:errorlint // old code compares with ==, and that still works
		w.Header().Set("X-Cache", "miss")
		s.mu.Lock()
		item = &memcache.Item{Key: key, Value: s.names[id], Expiration: 300}
		s.mu.Unlock()
		err = s.mc.Set(item)
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(w, "%s\n", item.Value)
	return nil
}

func (s *service) rename(w http.ResponseWriter, r *http.Request, id int) error {
	name, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxNameBytes))
	if err != nil {
		http.Error(w, fmt.Sprintf("send a name of at most %d bytes", maxNameBytes), http.StatusBadRequest)
		return nil
	}
	s.mu.Lock()
	s.names[id] = name
	s.mu.Unlock()
	return ignore(s.mc.Delete(fmt.Sprint("product:", id)), memcache.ErrCacheMiss)
}

func (s *service) like(w http.ResponseWriter, _ *http.Request, id int) error {
	key := fmt.Sprint("likes:", id)
	if err := ignore(s.mc.Add(&memcache.Item{Key: key, Value: []byte("0")}), memcache.ErrNotStored); err != nil {
		return err
	}
	likes, err := s.mc.Increment(key, 1)
	if err != nil {
		return err
	}
	fmt.Fprintln(w, likes)
	return nil
}

func ignore(err, expected error) error {
	if err == expected { //nolint:errorlint // as in show
		return nil
	}
	return err
}
