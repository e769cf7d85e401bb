// Command peer is a twinring client that a test drives, one line at a time, over
// its standard input and output. The tests build it both in this tree and in the
// released commit's, so it may use only the released API.
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/twinring/twinring/client"
)

func main() {
	observer := flag.Bool("observer", false, "repair nothing")
	flag.Parse()
	if err := serve(*observer); err != nil {
		log.Fatal(err)
	}
}

func serve(observer bool) error {
	cfg, err := client.ConfigFromEnv()
	if err != nil {
		return err
	}
	cfg.Observer = observer
	c, err := client.New(cfg)
	if err != nil {
		return err
	}
	defer c.Close()
	p := &peer{client: c, redisURL: cfg.RedisURL}
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		words := append(strings.Fields(lines.Text()), "", "", "", "") // missing arguments are empty
		reply, err := p.run(context.Background(), words[0], words[1], words[2], words[3])
		if err != nil {
			reply = "error: " + strings.ReplaceAll(err.Error(), "\n", "; ")
		}
		fmt.Println(reply)
	}
	return lines.Err()
}
