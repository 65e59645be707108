package hawsertest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func isOp(op string) func(Frame) bool {
	return func(f Frame) bool { return f.Op == op }
}

func dropAll(Frame) bool { return false }

func TestFilterObservesAndDrops(t *testing.T) {
	p := NewProxy(t, NewServer(t).URL())
	present := connect(t, p.Addr())
	seen := make(chan Frame, 10)
	p.Filter(ToClient, func(f Frame) bool {
		if f.Subject != "" {
			seen <- f
		}
		return string(f.Data) != "drop"
	})

	for _, c := range []*client{present, connect(t, p.Addr())} {
		c.send("SUB a 1\r\nPUB a 4\r\ndrop\r\nHPUB a r 12 16\r\nNATS/1.0\r\n\r\nkeep\r\nUNSUB 1\r\n")
		assert.Equal(t, "NATS/1.0\r\n\r\nkeep", c.message())
		c.ping()
		assert.Equal(t, Frame{Op: "MSG", Subject: "a", Data: []byte("drop"), Line: "MSG a 1 4"}, <-seen)
		assert.Equal(t, Frame{
			Op: "HMSG", Subject: "a", Reply: "r", Header: []byte("NATS/1.0\r\n\r\n"), Data: []byte("keep"), Line: "HMSG a 1 r 12 16",
		}, <-seen)
	}

	p.Filter(ToClient, nil)
	assert.Equal(t, "drop", present.request("reply", "drop"))
	assert.Empty(t, seen)
}

func TestFilterStartsInMidFrame(t *testing.T) {
	eachWay(t, func(t *testing.T, r *rig, dir Direction) {
		const frame = "PUB a 6\r\nPING\r\n\r\n"
		sender, receiver := r.open(dir)
		for split := 1; split < len(frame); split++ {
			r.Filter(dir, nil)
			sender.send(frame[:split])
			require.Equal(t, frame[:split], receiver.read(split))

			r.Filter(dir, isOp("PONG"))
			sender.send(frame[split:] + frame + "PONG\r\n")
			want := frame[split:] + "PONG\r\n"
			require.Equal(t, want, receiver.read(len(want)))
		}
	})
}

func TestFilterGetsACopyOfALargeFrame(t *testing.T) {
	p := NewProxy(t, NewServer(t).URL())
	c := connect(t, p.Addr())
	sizes := make(chan int, 2)
	p.Filter(Both, func(f Frame) bool {
		if f.Subject != "" {
			sizes <- len(f.Data)
			clear(f.Data)
		}
		return true
	})
	payload := strings.Repeat("x", 1<<20)
	assert.True(t, c.request("reply", payload) == payload)
	assert.Equal(t, len(payload), <-sizes)
	assert.Equal(t, len(payload), <-sizes)
}

func TestFilterLetsOtherProtocolsThrough(t *testing.T) {
	for _, start := range []string{"\x16\x03\x01", "GET / HTTP/1.1\r\n", "HTTP/1.1 101"} {
		r := newRig(t)
		client, server := r.open(ToServer)
		r.Filter(Both, dropAll)
		client.send("INFO {}\r\n" + start)
		assert.Equal(t, start, server.read(len(start)))
		requireFlow(client, server)
	}
}

func TestFilterPassesOnAFrameCutShort(t *testing.T) {
	r := newRig(t)
	client, server := r.open(ToServer)
	r.Filter(Both, dropAll)
	client.send("PUB a 5\r\nhe")
	client.Close()
	assert.Equal(t, "PUB a 5\r\nhe", server.rest())
}

func TestFilterMayStartAFault(t *testing.T) {
	r := newRig(t)
	client, server := r.open(ToServer)
	r.Filter(ToServer, func(f Frame) bool {
		if f.Op == "PING" {
			r.Cut()
		}
		return true
	})
	client.send("SUB a 1\r\nPING\r\nSUB b 2\r\n")
	assert.Equal(t, "SUB a 1\r\n", server.rest())
}

func TestFilterSeesSwallowedFrames(t *testing.T) {
	r := newRig(t)
	client, _ := r.open(ToServer)
	r.Swallow(Both)
	seen := make(chan string, 1)
	r.Filter(ToServer, func(f Frame) bool {
		seen <- f.Op
		return true
	})
	client.send("PING\r\n")
	assert.Equal(t, "PING", <-seen)
}

func TestDropNext(t *testing.T) {
	p := NewProxy(t, NewServer(t).URL())
	c := connect(t, p.Addr())
	wrongWay := p.DropNext(ToServer, isOp("MSG"))
	first, second := p.DropNext(ToClient, isOp("MSG")), p.DropNext(Both, isOp("MSG"))

	c.ping()
	c.send("PUB reply 1\r\n1\r\nPUB reply 1\r\n2\r\n")
	assert.Equal(t, "3", c.request("reply", "3"))
	assert.Equal(t, "1", string((<-first).Data))
	assert.Equal(t, "2", string((<-second).Data))
	assert.Empty(t, wrongWay)
}

func TestDropNextDropsOneOfTwoThatMatchAtOnce(t *testing.T) {
	r := newRig(t)
	clientA, serverA := r.open(ToServer)
	clientB, serverB := r.open(ToServer)
	meet := make(chan struct{})
	dropped := r.DropNext(ToServer, func(Frame) bool {
		select {
		case meet <- struct{}{}:
		case <-meet:
		}
		return true
	})
	for _, c := range []*peer{clientA, clientB} {
		c.send("PING\r\n")
		c.Close()
	}
	assert.Equal(t, "PING\r\n", serverA.rest()+serverB.rest())
	assert.Equal(t, "PING", (<-dropped).Op)
}
