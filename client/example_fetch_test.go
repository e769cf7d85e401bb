package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/client"

	"github.com/twinring/twinring/clienttest"
	"github.com/twinring/twinring/guard"
)

// A policy shields the database behind every Fetch of its keys.
func ExampleClient_Fetch() {
	c, err := client.New(client.Config{
		Master:   []string{"127.0.0.1:11211"},
		RedisURL: "redis://127.0.0.1:6379",
		Policies: []client.Policy{{
			Prefix:   "motto:",
			Jitter:   client.Jitter{Shorten: 0.25},
			Origin:   guard.Limits{Rate: 200, Burst: 20},
			Fallback: func(context.Context, string) ([]byte, error) { return []byte("..."), nil },
		}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	r, err := c.Fetch(context.Background(), "motto:7", 8*time.Hour, func(context.Context) ([]byte, error) {
		return []byte("Measure twice."), nil // query here; for no row, return client.ErrNotFound
	})
	switch {
	case errors.Is(err, client.ErrNotFound):
		fmt.Println("no such user")
	case err != nil:
		fmt.Println(err)
	case r.Stale:
		fmt.Printf("%s (a stand-in, because %v)\n", r.Value, r.Cause)
	default:
		fmt.Printf("%s (from %s)\n", r.Value, r.Source)
	}
}

func ExampleTyped() {
	pool := clienttest.NewPool()
	c, err := pool.Client() // in a service, client.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	type User struct{ Name string }
	ctx, users := context.Background(), client.Typed[User]{Client: c}
	_ = users.Set(ctx, "user:7", User{Name: "seven"}, time.Hour)
	user, r, err := users.Get(ctx, "user:7")
	fmt.Println(user.Name, r.Source, err)

	user, r, err = users.Fetch(ctx, "user:8", time.Hour, func(context.Context) (User, error) { return User{Name: "eight"}, nil })
	fmt.Println(user.Name, r.Source, err)

	all, _, err := users.FetchMulti(ctx, []string{"user:7", "user:8", "user:9"}, time.Hour, func(_ context.Context, missing []string) (map[string]User, error) {
		fmt.Println("loading", missing)
		return map[string]User{"user:9": {Name: "nine"}}, nil
	})
	fmt.Println(all, err)
	// Output:
	// seven master <nil>
	// eight origin <nil>
	// loading [user:9]
	// map[user:7:{seven} user:8:{eight} user:9:{nine}] <nil>
}

// A hit near the end of a value's life reloads it in the background.
func ExamplePolicy_refreshAhead() {
	pool := clienttest.NewPool()
	c, err := pool.Client(func(cfg *client.Config) {
		cfg.Policies = []client.Policy{{Prefix: "rates:", RefreshAhead: 0.2}} // or refresh_ahead=20%
	})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	var edition atomic.Int64
	load := func(context.Context) ([]byte, error) { return fmt.Append(nil, "edition ", edition.Add(1)), nil }
	for last := ""; last != "edition 2"; time.Sleep(10 * time.Millisecond) {
		if r, _ := c.Fetch(context.Background(), "rates:eur", 4*time.Second, load); string(r.Value) != last {
			last = string(r.Value)
			fmt.Println(last, "from", r.Source)
		}
	}
	// Output:
	// edition 1 from origin
	// edition 2 from master
}

// A local copy ends when another client writes its key, long before its TTL.
func ExamplePolicy_localTier() {
	pool := clienttest.NewPool()
	keepFlags := func(cfg *client.Config) { cfg.Policies = []client.Policy{{Prefix: "flag:", LocalTTL: time.Hour}} }
	reader, readerErr := pool.Client(keepFlags)
	writer, writerErr := pool.Client(keepFlags)
	if err := errors.Join(readerErr, writerErr); err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	ctx := context.Background()
	for _, state := range []string{"off", "on"} {
		_ = writer.Set(ctx, &memcache.Item{Key: "flag:search", Value: []byte(state)})
		var r client.Result
		for ; string(r.Value) != state || r.Source != client.Local; time.Sleep(time.Millisecond) {
			r, _ = reader.Get(ctx, "flag:search")
		}
		fmt.Printf("%s from %s\n", r.Value, r.Source)
	}
	// Output:
	// off from local
	// on from local
}

// Warm fills the cache before the peak, at a rate that the database can bear.
func ExampleClient_Warm() {
	c, err := client.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	keys := func(yield func(string, error) bool) {
		for id := range 1000 {
			if !yield(fmt.Sprint("motto:", id), nil) {
				return
			}
		}
	}
	load := func(_ context.Context, key string) ([]byte, error) { return []byte("The " + key), nil }
	report, err := c.Warm(context.Background(), keys, 8*time.Hour, load, client.WarmOptions{Rate: 500})
	fmt.Println(report.Loaded, "loaded,", report.Skipped, "skipped;", err)
}
