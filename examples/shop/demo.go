package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/hawser/hawser/hawsertest"
)

const demoOrders = 100

// demo gives the shop a server and tables of its own, and removes them afterwards.
func demo(ctx context.Context) (err error) {
	server, err := hawsertest.StartServer(hawsertest.JetStream())
	if err != nil {
		return err
	}
	defer server.Close()
	dir, err := os.MkdirTemp("", "shop-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	schema := "shop_" + strings.ToLower(rand.Text())
	err = errors.Join(useOnly(server.URL()), os.Setenv("SQLITE_FILE", filepath.Join(dir, "shop.db")), os.Setenv("PGOPTIONS", "-c search_path="+schema))
	if err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	s, err := open(ctx, "demo")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	if usesPostgres() {
		if _, err := s.db.ExecContext(ctx, "CREATE SCHEMA "+schema); err != nil {
			return err
		}
		defer func() {
			_, dropErr := s.db.Exec("DROP SCHEMA " + schema + " CASCADE")
			err = errors.Join(err, dropErr)
		}()
	}
	return s.demonstrate(ctx)
}

// useOnly points this process and its children at url, without the user's own NATS settings.
func useOnly(url string) error {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "NATS_") && !strings.HasPrefix(name, "NATS_SERVER") {
			if err := os.Unsetenv(name); err != nil {
				return err
			}
		}
	}
	return os.Setenv("NATS_URL", url)
}

func (s *shop) demonstrate(ctx context.Context) error {
	*leaseTTL = 2 * time.Second
	if err := s.setUp(ctx); err != nil {
		return err
	}
	if err := s.setFlag(ctx, paySeconds, 8); err != nil {
		return err
	}
	var services []*process
	for _, command := range []string{"api", "worker", "worker"} {
		p, err := startProcess(ctx, os.Stderr, "-lease", leaseTTL.String(), "-traces="+strconv.FormatBool(*traces), command)
		if err != nil {
			return err
		}
		defer p.kill()
		services = append(services, p)
	}
	api, worker := services[0], services[1]

	fmt.Println("An API and two workers are running. Placing", demoOrders, "orders.")
	for n := range demoOrders {
		if n == demoOrders/2 {
			fmt.Println("Killing a worker.")
			worker.kill()
		}
		if err := retry(ctx, func() error { return post(ctx, api.url, sampleOrder(n)) }); err != nil {
			return err
		}
	}
	fmt.Println("Waiting until the orders beyond a customer's credit are cancelled.")
	return retry(ctx, func() error { return s.printAudit(ctx) })
}

func (s *shop) setFlag(ctx context.Context, f setting, value int) error {
	bucket, err := s.js.KeyValue(ctx, "flags")
	if err != nil {
		return err
	}
	_, err = bucket.PutString(ctx, f.key, strconv.Itoa(value))
	return err
}
