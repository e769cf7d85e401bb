package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/twinring/twinring/client"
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
	c, err := client.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	type User struct{ Name string }
	users := client.Typed[User]{Client: c}
	user, r, err := users.Fetch(context.Background(), "user:7", time.Hour, func(context.Context) (User, error) {
		return User{Name: "user 7"}, nil
	})
	fmt.Println(user.Name, r.Source, err)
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
