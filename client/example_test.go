package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"strconv"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/client"
)

// A service that holds a gomemcache client changes only its constructor.
func ExampleClient_Memcache() {
	c, err := client.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	mc := c.Memcache() // was memcache.New(...)
	if err := mc.Set(&memcache.Item{Key: "user:7", Value: []byte("Ada"), Expiration: 300}); err != nil {
		log.Print(err)
	}
}

// Dead servers do not stop a client from starting, and are not taken for misses.
func ExampleNew() {
	c, err := client.New(client.Config{
		Master: []string{"cache1, cache2"},
		Backup: []string{"cache3:11212"},
		Dial: func(context.Context, string, string) (net.Conn, error) {
			return nil, errors.New("the network is down")
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	_, err = c.Get(context.Background(), "user:7")
	fmt.Println(errors.Is(err, client.ErrUnavailable), errors.Is(err, memcache.ErrCacheMiss))
	// Output: true false
}

func ExampleClient_Get() {
	c, err := client.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	switch r, err := c.Get(context.Background(), "user:7"); {
	case errors.Is(err, memcache.ErrCacheMiss):
		fmt.Println("not cached")
	case err != nil:
		fmt.Println("no tier could answer:", err)
	default:
		fmt.Printf("%s, from %s, stale: %t\n", r.Value, r.Source, r.Stale)
	}
}

func ExampleClient_Update() {
	c, err := client.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	r, err := c.Update(context.Background(), "high-score", time.Hour, func(old []byte, _ bool) ([]byte, error) {
		best, _ := strconv.Atoi(string(old))
		return []byte(strconv.Itoa(max(best, 420))), nil
	})
	fmt.Println(string(r.Value), err)
}

func ExampleClient_FetchMulti() {
	c, err := client.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	rows := map[string][]byte{"user:7": []byte("Ada")}
	users, err := c.FetchMulti(context.Background(), []string{"user:7", "user:8"}, time.Hour,
		func(_ context.Context, missing []string) (map[string][]byte, error) {
			found := make(map[string][]byte)
			for _, key := range missing { // one query, in real code
				if row, ok := rows[key]; ok {
					found[key] = row
				}
			}
			return found, nil
		})
	fmt.Println(len(users), err)
}

// Each key of a batch succeeds or fails by itself.
func ExampleClient_SetMulti() {
	c, err := client.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	err = c.SetMulti(context.Background(), []*memcache.Item{{Key: "user:7", Value: []byte("Ada")}, {Key: "user:8", Value: []byte("Grace")}})
	if multi, ok := errors.AsType[*client.MultiError](err); ok {
		for key, err := range multi.Failed {
			log.Printf("%q was not stored: %v", key, err)
		}
	}
}
