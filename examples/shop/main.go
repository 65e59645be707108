// Shop takes orders, charges for them, and cancels those that stay unpaid. Without
// arguments it runs a demonstration on a server of its own. README.md has a map of the files.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const usage = `Usage: shop [flags] [command]

With no command, it places orders on a server of its own, kills a worker, and prints an audit.
The commands use NATS_URL, and DATABASE_URL for PostgreSQL or else SQLITE_FILE.

  setup    create the tables, streams and buckets
  api      take orders over HTTP, and relay the outbox
  worker   charge for orders, cancel unpaid ones, and keep the totals
  letters  list the payments that were given up
  redrive  have the workers try those again
  audit    compare the tables with the stream, once every order's timer has fired

Flags:
`

var (
	listen   = flag.String("listen", "127.0.0.1:0", "the HTTP address of api and worker")
	replicas = flag.Int("replicas", 1, "the replicas that setup gives each stream; 3 on a cluster")
	leaseTTL = flag.Duration("lease", 10*time.Second, "how long the work of a crashed instance waits")
	traces   = flag.Bool("traces", false, "write spans to standard error")
)

var commands = map[string]func(*shop, context.Context) error{
	"setup":   (*shop).setUp,
	"api":     (*shop).runAPI,
	"worker":  (*shop).runWorker,
	"letters": (*shop).listLetters,
	"redrive": (*shop).redrive,
	"audit":   (*shop).printAudit,
}

func main() {
	flag.Usage = func() {
		fmt.Fprint(flag.CommandLine.Output(), usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() > 1 || flag.NArg() == 1 && commands[flag.Arg(0)] == nil {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(flag.Arg(0)); err != nil {
		slog.Error("the shop has failed", "error", err)
		os.Exit(1)
	}
}

func run(command string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if command == "" {
		return demo(ctx)
	}
	s, err := open(ctx, command)
	if err != nil {
		return err
	}
	err = commands[command](s, ctx)
	return errors.Join(err, s.close())
}
