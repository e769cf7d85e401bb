package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/twinring/twinring/client"
)

type readmitCmd struct {
	Node         string `arg:"" help:"The node's name, such as master-0, or its address."`
	Yes          bool   `short:"y" help:"Do not ask first."`
	AlreadyEmpty bool   `help:"Send no flush: you have emptied a node that refuses one, as behind twemproxy."`
}

func (readmitCmd) Help() string {
	return `A node that is overflowed or suspect may have old values for any key, so clients stop reading it until a sweep has corrected it. This is for when no sweep can: it flushes all the node's items, other programs' too, and tells the clients through Redis. Restarting the node empty does the same, and needs no Redis.

Any other node is left alone.`
}

func (cmd readmitCmd) Run(ctx context.Context, out output) error {
	p, err := openQuietly(observer)
	if err != nil {
		return err
	}
	defer p.close()
	node, err := cmd.find(p)
	if err == nil && disbelieved(node.State) && !cmd.Yes {
		question := "Delete every item on %s? [y/N] "
		if cmd.AlreadyEmpty {
			question = "Clients will serve whatever %s holds. Have you emptied it? [y/N] "
		}
		if err = confirm(ctx, fmt.Sprintf(question, node.label())); err == nil {
			node, err = cmd.find(p) // someone else may have seen to it meanwhile
		}
	}
	if err != nil {
		return err
	}
	r := readmission{Node: node.Name, Readmitted: disbelieved(node.State)}
	if r.Flushed = r.Readmitted && !cmd.AlreadyEmpty; r.Flushed {
		err = p.admin.Readmit(ctx, node.Name)
	} else if r.Readmitted {
		err = p.admin.Trust(node.Name)
	}
	if err != nil {
		return fmt.Errorf("readmitting %s: %w", node.label(), err)
	}
	return out.print(r)
}

// find returns the node, if its state can be known.
func (cmd readmitCmd) find(p *pool) (node nodeReport, err error) {
	nodes, name := p.nodes(), strings.TrimSpace(cmd.Node)
	i := slices.IndexFunc(nodes, func(n nodeReport) bool {
		return name != "" && (strings.EqualFold(n.Name, name) || strings.EqualFold(n.Addr, name))
	})
	if i < 0 {
		var known []string
		for _, n := range nodes {
			known = append(known, n.label())
		}
		return node, usagef("no server is named %q; there are %s", name, strings.Join(known, ", "))
	}
	switch last := nodes[len(nodes)-1]; {
	case nodes[i].State == client.Down:
		return node, fmt.Errorf("%s is down: %s", nodes[i].label(), nodes[i].Cause)
	case last.Tier != client.Redis || last.State == client.Down:
		return node, fmt.Errorf("without Redis, clients would not learn of a flush; restart %s instead", nodes[i].label())
	}
	return nodes[i], nil
}

func confirm(ctx context.Context, question string) error {
	fmt.Fprint(os.Stderr, printable(question))
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(io.LimitReader(os.Stdin, 1024)).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	fmt.Fprintln(os.Stderr)
	return errors.New("nothing was flushed; answer y, or pass --yes")
}

type readmission struct {
	Node       string `json:"node"`
	Readmitted bool   `json:"readmitted"`
	Flushed    bool   `json:"flushed"`
}

func (r readmission) writeText(w io.Writer) {
	switch {
	case r.Flushed:
		linef(w, "Emptied %s, and clients read it again. A sweep refills it, and `twinring wait` waits for that.", r.Node)
	case r.Readmitted:
		linef(w, "Clients read %s again.", r.Node)
	default:
		linef(w, "%s is neither overflowed nor suspect, so it was left alone.", r.Node)
	}
}
