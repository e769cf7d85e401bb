package clienttest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/twinring/twinring/clienttest"
)

// In a test, the first lines are only: c, pool := clienttest.New(t)
func Example() {
	pool := clienttest.NewPool()
	c, err := pool.Client()
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	ctx := context.Background()
	_ = c.Set(ctx, &memcache.Item{Key: "greeting", Value: []byte("hello")})
	for _, node := range pool.Homes(c, "greeting") {
		r, _ := c.Get(ctx, "greeting")
		fmt.Printf("%s from %s\n", r.Value, r.Source)
		node.Kill()
	}
	// Output:
	// hello from master
	// hello from backup
	// hello from redis
}
