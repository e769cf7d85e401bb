// Legacy is an HTTP service written for gomemcache, and moved to twinring by
// changing its constructor. service.go has not heard of twinring.
//
//	docker compose up -d
//	set -a; . ./.env.example; set +a
//	go run ./examples/legacy
//	curl http://127.0.0.1:8080/products/1
//	curl -X PUT -d 'Blue kettle' http://127.0.0.1:8080/products/1
//	curl -X POST http://127.0.0.1:8080/products/1/likes
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/twinring/twinring/client"
)

func main() {
	addr := flag.String("listen", "127.0.0.1:8080", "the address to serve on")
	flag.Parse()
	l, err := net.Listen("tcp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("serving http://%s/products/1", l.Addr())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, l)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, l net.Listener) error {
	// This was: mc := memcache.New(servers...)
	c, err := client.FromEnv()
	if err != nil {
		return err
	}
	defer c.Close()
	mc := c.Memcache()

	server := &http.Server{Handler: newService(mc), ReadTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(l) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.WithoutCancel(ctx))
	}
}
