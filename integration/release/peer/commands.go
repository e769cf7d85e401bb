package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/nocache"
	"github.com/twinring/twinring/stock"
)

// flags are those of every item that a peer writes.
const flags = 42

type peer struct {
	client   *client.Client
	redisURL string
	// finishLoad lets the loader that "begin-load" left waiting return a value.
	finishLoad func(value string) (string, error)
}

// run does one command. number is an expiry or a token, and zero if it is missing.
func (p *peer) run(ctx context.Context, verb, key, value, number string) (string, error) {
	c := p.client
	n, _ := strconv.ParseUint(number, 10, 64)
	item := &memcache.Item{Key: key, Value: []byte(value), Flags: flags, Expiration: int32(n)}
	switch verb {
	case "get":
		return describe(c.Get(ctx, key))
	case "token":
		result, err := c.Get(ctx, key)
		return strconv.FormatUint(result.CasID, 10), err
	case "set":
		return "ok", c.Set(ctx, item)
	case "add":
		return "ok", c.Add(ctx, item)
	case "cas":
		item.Expiration, item.CasID = 0, n
		return "ok", c.CompareAndSwap(ctx, item)
	case "delete":
		return "ok", c.Delete(ctx, key)
	case "flush":
		return "ok", c.FlushAll(ctx)
	case "fetch": // with no value, the origin has no row
		return describe(c.Fetch(ctx, key, 0, func(context.Context) ([]byte, error) {
			if value == "" {
				return nil, client.ErrNotFound
			}
			return item.Value, nil
		}))
	case "begin-load":
		return "ok", p.beginLoad(ctx, key)
	case "finish-load":
		return p.finishLoad(value)
	case "build-filter":
		return "ok", c.Filter(key).Rebuild(ctx, func(yield func(string, error) bool) { yield(key, nil) })
	case "sell":
		return "ok", p.sell(ctx, key)
	case "log-in":
		return logIn()
	}
	return "", fmt.Errorf("no command is called %q", verb)
}

func describe(r client.Result, err error) (string, error) {
	return fmt.Sprintf("%s from %s, flags %d", r.Value, r.Source, r.Flags), err
}

// beginLoad returns once this process holds key's lease.
func (p *peer) beginLoad(ctx context.Context, key string) error {
	var (
		reply             string
		err               error
		loading, returned = make(chan struct{}), make(chan struct{})
		row               = make(chan string, 1)
	)
	go func() {
		defer close(returned)
		reply, err = describe(p.client.Fetch(ctx, key, 0, func(context.Context) ([]byte, error) {
			close(loading)
			return []byte(<-row), nil
		}))
	}()
	p.finishLoad = func(value string) (string, error) {
		row <- value
		<-returned
		return reply, err
	}
	select {
	case <-loading:
		return nil
	case <-returned:
		return errors.Join(errors.New("the loader was not called"), err)
	}
}

// sell leaves a sale of 15 units with 2 held and 1 sold.
func (p *peer) sell(ctx context.Context, item string) error {
	opts, err := redis.ParseURL(p.redisURL)
	if err != nil {
		return err
	}
	rdb := redis.NewClient(opts)
	defer rdb.Close()
	s := stock.New(rdb)
	return errors.Join(
		s.Init(ctx, item, 10),
		s.Add(ctx, item, "lorry", 5),
		s.Reserve(ctx, item, "held", 2),
		s.Sell(ctx, item, "sold", 1, func(context.Context) error { return nil }),
		s.Release(ctx, item, "released"),
	)
}

// logIn returns the Cookie header of a browser that was given a quoted and an empty cookie.
func logIn() (string, error) {
	bind, err := nocache.Bind(nocache.Binding{Cookies: []string{"user", "session"}, Keys: [][]byte{bytes.Repeat([]byte("k"), 32)}, LoginURL: "/login"})
	if err != nil {
		return "", err
	}
	response := httptest.NewRecorder()
	bind(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Set-Cookie"] = []string{`user="ann lee"`, "session="}
		w.WriteHeader(http.StatusOK)
	})).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	var cookies []string
	for _, line := range response.Header()["Set-Cookie"] {
		pair, _, _ := strings.Cut(line, ";")
		cookies = append(cookies, pair)
	}
	return strings.Join(cookies, "; "), nil
}
