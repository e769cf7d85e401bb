package stock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/twinring/twinring/internal/testcluster"
	"github.com/twinring/twinring/stock"
)

// exampleRedis starts a Redis for one example. Yours comes from redis.NewClient.
func exampleRedis() (rdb *redis.Client, stop func()) {
	cluster, err := testcluster.Start(testcluster.Options{Redis: true})
	check(err)
	rdb = redis.NewClient(&redis.Options{Addr: cluster.Redis.Addr()})
	return rdb, func() { check(errors.Join(rdb.Close(), cluster.Close())) }
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	rdb, stop := exampleRedis()
	defer stop()
	ctx, s := context.Background(), stock.New(rdb)
	check(s.Init(ctx, "phone", 1))

	fmt.Println(s.Reserve(ctx, "phone", "order-1", 1))
	fmt.Println(s.Reserve(ctx, "phone", "order-1", 1)) // a retry
	fmt.Println(s.Reserve(ctx, "phone", "order-2", 1))
	check(s.Release(ctx, "phone", "order-1"))
	fmt.Println(s.Remaining(ctx, "phone"))
	// Output:
	// <nil>
	// <nil>
	// stock: sold out
	// 1 <nil>
}

func ExampleStore_Sell() {
	rdb, stop := exampleRedis()
	defer stop()
	ctx, s := context.Background(), stock.New(rdb)
	check(s.Init(ctx, "phone", 1))

	fmt.Println(s.Sell(ctx, "phone", "order-1", 1, func(context.Context) error {
		return errors.New("card declined")
	}))
	fmt.Println(s.Sell(ctx, "phone", "order-2", 1, func(context.Context) error {
		fmt.Println("order-2 gets the phone")
		return nil
	}))
	// Output:
	// card declined
	// order-2 gets the phone
	// <nil>
}

// After a crash, the shop's database decides each unconfirmed order.
func ExampleStore_Reservations() {
	rdb, stop := exampleRedis()
	defer stop()
	ctx, s := context.Background(), stock.New(rdb)
	check(s.Init(ctx, "phone", 10))
	check(s.Reserve(ctx, "phone", "order-1", 1))
	check(s.Reserve(ctx, "phone", "order-2", 1))
	inDatabase := map[string]bool{"order-1": true}

	list, err := s.Reservations(ctx, "phone")
	check(err)
	for _, r := range list {
		switch {
		case r.Confirmed: // in a live shop, also skip those young enough to be mid-grant
		case inDatabase[r.OrderID]:
			check(s.Confirm(ctx, "phone", r.OrderID))
		default:
			check(s.Release(ctx, "phone", r.OrderID))
		}
	}
	fmt.Println(s.Remaining(ctx, "phone"))
	// Output: 9 <nil>
}

func ExampleGate() {
	rdb, stop := exampleRedis()
	defer stop()
	ctx, s := context.Background(), stock.New(rdb)
	check(s.Init(ctx, "phone", 10))

	gates := []*stock.Gate{stock.NewGate(10), stock.NewGate(10)} // one on each machine
	fmt.Println("block rate:", gates[0].BlockRate(5000))
	for click := range 10_000 {
		if user := fmt.Sprint("user", click); gates[click%2].Admit(user) {
			check(s.Enter(ctx, "phone", user))
		}
	}

	winners, runnersUp, err := s.Draw(ctx, "phone")
	check(err)
	sold := 0
	for _, user := range slices.Concat(winners, runnersUp) {
		err := s.Sell(ctx, "phone", user, 1, func(context.Context) error { sold++; return nil })
		if errors.Is(err, stock.ErrSoldOut) {
			break
		}
		check(err)
	}
	fmt.Println(len(winners), "winners,", len(runnersUp), "runners-up,", sold, "sold")
	// Output:
	// block rate: 0.992
	// 10 winners, 10 runners-up, 10 sold
}
