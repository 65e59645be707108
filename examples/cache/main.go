// Cache builds a map from a stream, saves it with its place in the stream, and
// resumes from there. It starts over when the stream was replaced, or has
// removed messages that it never saw. The part to copy is cache.go.
//
// It runs a server of its own unless NATS_URL is set. It keeps to a stream and
// subjects with a random name, and deletes the stream at the end.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

func main() {
	log.SetFlags(0)
	log.SetOutput(os.Stdout)
	if err := run(os.Getenv("NATS_URL")); err != nil {
		log.Fatal("FAILED: ", err)
	}
}

func run(url string) error {
	if url == "" {
		server, err := hawsertest.StartServer(hawsertest.JetStream())
		if err != nil {
			return err
		}
		defer server.Close()
		url = server.URL()
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "cache")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	nc, err := hawser.Connect(url)
	if err != nil {
		return err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}

	d := demo{js, "cache-" + rand.Text()[:6], filepath.Join(dir, "cache.json")}
	defer d.deleteStream(ctx)
	for _, step := range []struct {
		title, updates string
		replace        bool
	}{
		{"first run", "rope=5 sail=80", false},
		{"one update later", "rope=6", false},
		{"more updates than the stream keeps", "sail=90 oar=20 oar=21 flag=3", false},
		{"after the stream was replaced", "mast=400", true},
	} {
		log.Print("\n", step.title)
		if step.replace {
			d.deleteStream(ctx)
		}
		stream, err := d.store(ctx, step.updates)
		if err != nil {
			return err
		}
		if err := d.catchUp(ctx, stream, step.updates[strings.LastIndex(step.updates, " ")+1:]); err != nil {
			return err
		}
	}
	return nil
}

type demo struct {
	js         jetstream.JetStream
	name, path string
}

// store publishes updates such as "a=1 b=2" to a stream that keeps three.
func (d demo) store(ctx context.Context, updates string) (*jetstream.StreamInfo, error) {
	stream, err := d.js.CreateStream(ctx, jetstream.StreamConfig{Name: d.name, Subjects: []string{d.name + ".*"}, MaxMsgs: 3})
	if err != nil {
		return nil, fmt.Errorf("creating a stream, which needs a server with JetStream: %w", err)
	}
	for update := range strings.FieldsSeq(updates) {
		key, value, _ := strings.Cut(update, "=")
		if _, err := d.js.Publish(ctx, d.name+"."+key, []byte(value)); err != nil {
			return nil, err
		}
	}
	return stream.Info(ctx)
}

// catchUp is one run of a program that has the cache, up to the given update.
func (d demo) catchUp(ctx context.Context, stream *jetstream.StreamInfo, update string) error {
	c, err := load(d.path)
	if err != nil {
		return err
	}
	sub, err := c.follow(ctx, d.js.Conn(), stream)
	if err != nil {
		return err
	}
	key, value, _ := strings.Cut(update, "=")
	if err := c.await(ctx, d.name+"."+key, value); err != nil {
		return err
	}
	if err := sub.Unsubscribe(); err != nil {
		return err
	}
	log.Print(strings.ReplaceAll(fmt.Sprint(c.state.Values), d.name+".", ""))
	return c.save(d.path)
}

func (d demo) deleteStream(ctx context.Context) {
	if _, err := d.js.Conn().RequestWithContext(ctx, "$JS.API.STREAM.DELETE."+d.name, nil); err != nil {
		log.Printf("stream %s is left behind: %v", d.name, err)
	}
}
