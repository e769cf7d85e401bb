// Fetch shows the two calls that gomemcache lacks: Fetch, which loads a missing key
// once however many callers want it, and Update, which loses no concurrent change.
//
//	docker compose up -d
//	set -a; . ./.env.example; set +a
//	go run ./examples/fetch
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/twinring/twinring/client"
)

const callers = 20

func main() {
	c, err := client.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(run(context.Background(), c, os.Stdout), c.Close()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, c *client.Client, out io.Writer) error {
	prefix := "example:" + rand.Text() // so that each run starts cold

	var queries atomic.Int64
	loadUser := func(ctx context.Context) ([]byte, error) {
		queries.Add(1)
		select {
		case <-time.After(50 * time.Millisecond): // a slow database
			return []byte("user seven"), nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	err := together(func() error {
		_, err := c.Fetch(ctx, prefix+":user:7", time.Minute, loadUser)
		return err
	})
	if err != nil {
		return err
	}
	user, err := c.Fetch(ctx, prefix+":user:7", time.Minute, loadUser)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%d callers fetched at once; database queries: %d\n", callers, queries.Load())
	fmt.Fprintf(out, "the next got %q from %s (stale: %t)\n", user.Value, user.Source, user.Stale)

	_, err = c.Fetch(ctx, prefix+":user:8", time.Minute, func(context.Context) ([]byte, error) { return nil, client.ErrNotFound })
	if !errors.Is(err, client.ErrNotFound) {
		return fmt.Errorf("fetch a missing row: %w", err)
	}
	fmt.Fprintln(out, "user 8 does not exist")

	err = together(func() error {
		_, err := c.Update(ctx, prefix+":points", time.Minute, addFive)
		return err
	})
	if err != nil {
		return err
	}
	points, err := c.Get(ctx, prefix+":points")
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%d callers added 5 points each; total: %s\n", callers, points.Value)
	return nil
}

// addFive is called again if another write comes first, so it has no side effects.
func addFive(old []byte, found bool) ([]byte, error) {
	if !found {
		return []byte("5"), nil
	}
	points, err := strconv.Atoi(string(old))
	return []byte(strconv.Itoa(points + 5)), err
}

func together(call func() error) error {
	var group errgroup.Group
	for range callers {
		group.Go(call)
	}
	return group.Wait()
}
