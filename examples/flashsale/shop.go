package main

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twinring/twinring/nocache"
	"github.com/twinring/twinring/stock"
)

const redisTimeout = 2 * time.Second

//go:embed page.html
var page []byte

// A shop is one server. Only a candidate's first click, and the draw, reach Redis.
type shop struct {
	name           int
	store          *stock.Store
	item           string
	gate           *stock.Gate
	units          int
	expectedClicks int
	drawAt         time.Time
	log            *slog.Logger

	result atomic.Pointer[result] // nil until the draw is settled
}

// A status is what the page shows one visitor.
type status struct {
	State     string  `json:"state"`
	Server    int     `json:"server"`
	Units     int     `json:"units"`
	DrawIn    int     `json:"drawIn"` // seconds
	BlockRate float64 `json:"blockRate"`
}

func (s *shop) serve(ctx context.Context, listener net.Listener) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(page) })
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, r *http.Request) { s.report(w, visitor(w, r)) })
	mux.HandleFunc("POST /enter", s.enter)

	server := &http.Server{
		Handler:           nocache.Handler(http.NewCrossOriginProtection().Handler(mux)),
		ReadHeaderTimeout: 5 * time.Second,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// visitor stands in for a login. A real sale needs accounts: anyone can get a
// new cookie, and with it another place.
func visitor(w http.ResponseWriter, r *http.Request) string {
	if c, err := r.Cookie("visitor"); err == nil && c.Value != "" {
		return c.Value
	}
	id := rand.Text()
	http.SetCookie(w, &http.Cookie{Name: "visitor", Value: id, HttpOnly: true, SameSite: http.SameSiteLaxMode})
	return id
}

func (s *shop) enter(w http.ResponseWriter, r *http.Request) {
	id := visitor(w, r)
	if time.Now().Before(s.drawAt) && s.gate.Admit(id) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), redisTimeout)
		defer cancel()
		if err := s.store.Enter(ctx, s.item, id); err != nil {
			s.gate.Forget(id)
			s.log.Warn("could not enter a candidate", "error", err)
			http.Error(w, "try again", http.StatusServiceUnavailable)
			return
		}
	}
	s.report(w, id)
}

func (s *shop) report(w http.ResponseWriter, id string) {
	now := status{
		State: "open", Server: s.name, Units: s.units,
		DrawIn:    max(0, int(time.Until(s.drawAt).Round(time.Second).Seconds())),
		BlockRate: s.gate.BlockRate(s.expectedClicks),
	}
	switch result := s.result.Load(); {
	case result != nil && slices.Contains(result.buyers, id):
		now.State = "won"
	case result != nil && slices.Contains(result.candidates, id):
		now.State = "lost"
	case result != nil:
		now.State = "over"
	case s.gate.Admitted(id):
		now.State = "entered"
	case now.BlockRate == 1 || time.Now().After(s.drawAt):
		now.State = "closed"
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(now)
}
