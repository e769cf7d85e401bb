package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/twinring/twinring/internal/testcluster"
)

const (
	pipelineSets = 2000
	budgetMiB    = 256 // the sidecar's default
)

func (b *bench) sidecar(ctx context.Context) error {
	cluster, err := startServers(testcluster.Options{Masters: 2, Backups: 2, Redis: true})
	if err != nil {
		return err
	}
	defer cluster.Close()
	alone, err := startServers(testcluster.Options{Masters: 1})
	if err != nil {
		return err
	}
	defer alone.Close()
	s := b.setupFor(cluster)
	addrs, err := freeAddrs(1)
	if err != nil {
		return err
	}
	cmd := s.command(ctx, "proxy", "--listen", addrs[0])
	proxy, err := viaProxy(ctx, s, cmd, addrs[0])
	if err != nil {
		return err
	}
	defer proxy.close() //nolint:errcheck // it only stops the process
	fmt.Fprintln(b.out, "\n## Sidecar")
	if err := b.pipelines(ctx, alone.Master[0].Addr(), addrs[0]); err != nil {
		return err
	}
	return b.unread(ctx, s, addrs[0], cmd.Process.Pid)
}

func (b *bench) pipelines(ctx context.Context, memcached, sidecar string) error {
	fmt.Fprintf(b.out, "\n%s `noreply` sets of different keys and 100 bytes, and then a `get`, on one connection. Each time is the median of %d, with a rest between.\n",
		whole(pipelineSets), 5*b.rounds)
	data := newDataSet(pipelineSets, small)
	var request bytes.Buffer
	for _, key := range data.keys {
		fmt.Fprintf(&request, "set %s 0 0 %d noreply\r\n%s\r\n", key, small, data.value)
	}
	last := data.keys[pipelineSets-1]
	request.WriteString("get " + last + "\r\n")
	want := fmt.Sprintf("VALUE %s 0 %d\r\n%s\r\nEND\r\n", last, small, data.value)

	var conns [2]net.Conn
	for i, addr := range []string{memcached, sidecar} {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		defer conn.Close()
		conns[i] = conn
	}
	var times [2][]float64
	for round := range 1 + 5*b.rounds { // the first only warms up
		for i, conn := range conns {
			took, err := timeExchange(conn, request.Bytes(), want)
			if err = errors.Join(err, sleep(ctx, b.leadIn)); err != nil { // so that settling falls in neither's time
				return err
			}
			if round > 0 {
				times[i] = append(times[i], millis(took))
			}
		}
	}
	ratio := median(times[1]) / median(times[0])
	b.printHeader("memcached, ms", "sidecar, ms", "Ratio")
	b.printRow(decimals(median(times[0]), 2), decimals(median(times[1]), 2), decimals(ratio, 1))
	b.verdicts = append(b.verdicts, atMost("Time of a pipeline through the sidecar / memcached", 15, ratio))
	return nil
}

func timeExchange(conn net.Conn, request []byte, want string) (time.Duration, error) {
	began, reply := time.Now(), make([]byte, len(want))
	_ = conn.SetDeadline(began.Add(time.Minute))
	if _, err := conn.Write(request); err != nil {
		return 0, err
	}
	if _, err := io.ReadFull(conn, reply); err != nil {
		return 0, err
	}
	if string(reply) != want {
		return 0, fmt.Errorf("the reply is %.40q", reply)
	}
	return time.Since(began), nil
}

// unread stores its values past the sidecar, which so cannot know their size.
func (b *bench) unread(ctx context.Context, s setup, addr string, pid int) error {
	before, err := memoryOf(pid, "VmRSS")
	if err != nil {
		fmt.Fprintln(b.out, "\nConnections that never read are left out, as this system has no /proc.")
		return nil //nolint:nilerr // it has been reported
	}
	fmt.Fprintf(b.out, "\n%s connections each ask for 100 values of 500 KB, and never read. Two others get a value at a time meanwhile.\n", whole(b.conns))
	big, little := newDataSet(200, large), newDataSet(1, small)
	if err := errors.Join(big.storeEverywhere(ctx, s), little.storeEverywhere(ctx, s)); err != nil {
		return err
	}
	s.timeout = time.Minute
	mc := s.gomemcache(addr)
	defer mc.Close()
	others := []chan paced{make(chan paced, 1), make(chan paced, 1)}
	for i, key := range []string{little.keys[0], big.keys[0]} {
		go func() {
			others[i] <- pace(ctx, 20, b.steady, func(int) error {
				_, err := mc.Get(key)
				return err
			})
		}()
	}
	for i := range b.conns {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		defer conn.Close()
		if _, err := io.WriteString(conn, "get "+strings.Join(big.keys[i%100:][:100], "\r\nget ")+"\r\n"); err != nil {
			return err
		}
	}
	smalls, larges := <-others[0], <-others[1]
	peak, err := memoryOf(pid, "VmHWM")
	if err != nil {
		return err
	}
	if err := cmp.Or(smalls.lastErr, larges.lastErr); err != nil {
		fmt.Fprintln(b.progress, "a call failed:", err)
	}
	b.printHeader("Resident MiB before", "At the peak", "Get of 100 B, ms: median", "longest", "Get of 500 KB, ms: median", "longest")
	b.printRow(whole(before), whole(peak), decimals(millis(smalls.quantile(0.5)), 1), decimals(millis(smalls.quantile(1)), 1),
		decimals(millis(larges.quantile(0.5)), 1), decimals(millis(larges.quantile(1)), 1))
	b.verdicts = append(b.verdicts,
		atMost("The sidecar's resident MiB with connections that never read", budgetMiB, peak),
		none("Other clients' calls that failed meanwhile", smalls.failed+larges.failed))
	return nil
}

// memoryOf reads one of Linux's figures for a process, in MiB.
func memoryOf(pid int, figure string) (mib float64, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err == nil {
		_, line, _ := strings.Cut(string(status), figure+":")
		_, err = fmt.Sscan(line, &mib)
	}
	return mib / 1024, err
}
