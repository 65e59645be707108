// Package program imports Hawser as a user's module does; see .ci/outside-module.
package program

import (
	"testing"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	_ "github.com/hawser/hawser/jetstream"
	_ "github.com/hawser/hawser/micro"
	"github.com/hawser/hawser/otel"
)

func TestRequest(t *testing.T) {
	nc, err := hawser.Connect(hawsertest.NewServer(t).URL(), otel.Tracing())
	if err != nil {
		t.Fatal(err)
	}
	defer nc.Close()
	nc.Subscribe("echo", func(m *hawser.Msg) { m.Respond(m.Data) })
	if reply, err := nc.Request("echo", []byte("hi"), time.Minute); err != nil || string(reply.Data) != "hi" {
		t.Fatal(reply, err)
	}
}
