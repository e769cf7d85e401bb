package guard_test

import (
	"context"
	"fmt"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/guard"
)

func ExampleGate() {
	gate := guard.NewGate(guard.Limits{Rate: 100, MaxConcurrent: 8, BreakAfter: 2})
	for range 3 {
		done, err := gate.Enter(context.Background())
		if err != nil {
			fmt.Println(err)
			continue
		}
		fmt.Println("the query fails")
		done(true)
	}
	// Output:
	// the query fails
	// the query fails
	// guard: load refused: the circuit breaker is open
}

func ExampleFilter() {
	ctx := context.Background()
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	users, err := guard.NewFilter(rdb, "shop", guard.FilterConfig{Name: "users", Capacity: 1_000_000})
	if err != nil {
		log.Fatal(err)
	}

	// Check at start and every minute or so: a Redis restart switches the filter off.
	if !users.Ready(ctx) {
		err := users.Rebuild(ctx, func(yield func(string, error) bool) {
			yield("user:1", nil) // every row, from a query that starts here
		})
		if err != nil {
			log.Print(err)
		}
	}

	if err := users.Add(ctx, "user:2"); err != nil { // once the row is committed
		log.Print(err)
	}
	fmt.Println(users.MayContain(ctx, "user:1", "user:2", "user:999"))
}
