// Profiles is a service that caches 20,000 user profiles from SQLite for 8 hours.
//
// With no arguments it starts its own memcached and Redis, and replays a release
// that meets the morning peak with an empty cache: once with plain cache-aside, and
// once with twinring. With -listen it serves /users/{id} from the servers that the
// TWINRING_ variables name, which must include Redis.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/internal/testcluster"
)

func main() {
	listen := flag.String("listen", "", "serve on this `address`, such as 127.0.0.1:8080, instead of replaying")
	length := flag.Duration("for", 10*time.Second, "how long each replay lasts")
	flag.Parse()
	if err := run(*listen, *length); err != nil {
		fmt.Fprintln(os.Stderr, "profiles:", err)
		os.Exit(1)
	}
}

func run(listen string, length time.Duration) error {
	if length < time.Second || flag.NArg() > 0 {
		return errors.New("the only arguments are -listen and -for, which must be at least 1s")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "profiles")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	s := site{users: 20_000, deadline: time.Second}
	if s.db, err = openDatabase(ctx, dir, s.users); err != nil {
		return err
	}
	defer s.db.Close()
	if listen != "" {
		return s.serve(ctx, listen)
	}
	return s.report(ctx, length)
}

func (s site) serve(ctx context.Context, address string) error {
	cfg, err := client.ConfigFromEnv()
	if err != nil {
		return err
	}
	cached, c, err := protected(ctx, cfg, s)
	if err != nil {
		return err
	}
	defer c.Close()
	server := &http.Server{Addr: address, Handler: s.handler(cached), ReadHeaderTimeout: 5 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	fmt.Printf("Try http://%s/users/7\n", address)
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s site) report(ctx context.Context, length time.Duration) error {
	cluster, err := testcluster.Start(testcluster.Standard())
	if err != nil {
		return err
	}
	defer cluster.Close()
	fmt.Printf("An empty cache meets %d pages a second for %v, twice over. A cold page costs 2 queries.\n", pagesPerSecond, length)
	fmt.Printf("The database is allowed %d queries a second, and can manage %d at best.\n\n", allowedQueries, connections*int(time.Second/queryTime))
	plain, twinring, err := s.compare(ctx, cluster, length)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	row := func(name string, o outcome) {
		fmt.Fprintf(table, "%s\t%d\t%d\t%v\t%d\t%d\n", name, o.peakQueries, o.bad, o.p99.Round(time.Millisecond), o.whole, o.withFallback)
	}
	fmt.Fprintln(table, "\tpeak queries/s\terrors\tp99\twhole pages\twith a fallback")
	row("cache-aside", plain)
	row("twinring", twinring)
	return table.Flush()
}
