package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/twinring/twinring/client"
	"github.com/twinring/twinring/metrics"
)

// startMonitor serves /metrics and /healthz until the server is closed. The
// sidecar is healthy while one whole tier answers, and until ctx ends.
func startMonitor(ctx context.Context, c *client.Client, l net.Listener, logger *slog.Logger) *http.Server {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(c), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		status, verdict := http.StatusOK, "ok"
		if ctx.Err() != nil {
			status, verdict = http.StatusServiceUnavailable, "draining"
		} else if c.Ping(r.Context()) != nil {
			status, verdict = http.StatusServiceUnavailable, "no whole tier answers"
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.WriteHeader(status)
		fmt.Fprintln(w, verdict)
		for _, node := range c.Stats().Nodes {
			fmt.Fprintln(w, node.Name, node.State)
		}
	})
	server := &http.Server{
		Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 16 << 10, ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
	go func() {
		if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("twinring: /metrics and /healthz have stopped", "error", err)
		}
	}()
	return server
}
