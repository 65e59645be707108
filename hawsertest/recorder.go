package hawsertest

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hawser/hawser"
)

// Recorder keeps what a handler sends in answer to one message, which needs no server.
type Recorder struct {
	tb   testing.TB
	conn *hawser.Conn

	mu      sync.Mutex
	replies []*hawser.Msg
}

// Request returns a request to call a handler with. Its Header is ready to be filled in.
func Request(tb testing.TB, subject string, data []byte) (*hawser.Msg, *Recorder) {
	tb.Helper()
	return newRecorded(tb, subject, hawser.NewInbox(), data)
}

// StreamMsg returns a message as a stream delivers it, whose Metadata is meta. The names
// default to "STREAM" and "consumer", the counts and sequences to 1, and the time to now.
// Its acks are recorded as replies, such as "+ACK".
func StreamMsg(tb testing.TB, subject string, data []byte, meta hawser.MsgMetadata) (*hawser.Msg, *Recorder) {
	tb.Helper()
	ack := fmt.Sprintf("$JS.ACK.%s.account.%s.%s.%d.%d.%d.%d.%d", cmp.Or(meta.Domain, "_"), cmp.Or(meta.Stream, "STREAM"), cmp.Or(meta.Consumer, "consumer"),
		max(meta.NumDelivered, 1), max(meta.Sequence.Stream, 1), max(meta.Sequence.Consumer, 1), cmp.Or(meta.Timestamp, time.Now()).UnixNano(), meta.NumPending)
	return newRecorded(tb, subject, ack, data)
}

func newRecorded(tb testing.TB, subject, reply string, data []byte) (*hawser.Msg, *Recorder) {
	tb.Helper()
	r := &Recorder{tb: tb}
	var err error
	if r.conn, err = hawser.Connect("", hawser.InProcessServer(recordingPeer{r}), hawser.NoReconnect(), hawser.Timeout(time.Minute)); err != nil {
		tb.Fatal("hawsertest:", err)
	}
	tb.Cleanup(r.conn.Close)
	sub, err := r.conn.SubscribeSync(subject)
	if err != nil {
		tb.Fatal("hawsertest:", err)
	}
	return &hawser.Msg{Subject: subject, Reply: reply, Header: hawser.Header{}, Data: data, Sub: sub}, r
}

// Replies returns all that has been sent so far.
func (r *Recorder) Replies() []*hawser.Msg {
	r.tb.Helper()
	if err := r.conn.FlushTimeout(time.Minute); err != nil {
		r.tb.Fatal("hawsertest:", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.replies)
}

// Reply returns the reply, and fails the test unless there is exactly one.
func (r *Recorder) Reply() *hawser.Msg {
	r.tb.Helper()
	replies := r.Replies()
	if len(replies) != 1 {
		r.tb.Fatalf("hawsertest: the handler has sent %d replies", len(replies))
	}
	return replies[0]
}

// recordingPeer plays as much of a server as a reply needs.
type recordingPeer struct{ *Recorder }

func (p recordingPeer) InProcessConn() (net.Conn, error) {
	client, server := net.Pipe()
	go func() {
		defer server.Close()
		_ = p.serve(server) // it ends with the connection
	}()
	return client, nil
}

func (p recordingPeer) serve(conn net.Conn) error {
	in, sid := bufio.NewReader(conn), ""
	_, err := io.WriteString(conn, `INFO {"proto":1,"headers":true,"max_payload":1048576}`+"\r\n")
	for err == nil {
		var line []byte
		if line, err = in.ReadBytes('\n'); err != nil {
			break
		}
		switch c, _ := parseControlLine(line); {
		case c.Op == "PING":
			_, err = io.WriteString(conn, "PONG\r\n")
		case c.Op == "SUB":
			sid = c.Line[strings.LastIndexByte(c.Line, ' ')+1:]
		case c.hasBody:
			body := make([]byte, c.totalSize+len("\r\n"))
			_, err = io.ReadFull(in, body)
			p.add(&hawser.Msg{Subject: c.Subject, Data: body[c.headerSize:c.totalSize]}, body[:c.headerSize])
			if err == nil && c.Reply != "" { // AckSync waits, on the latest subscription
				_, err = fmt.Fprintf(conn, "MSG %s %s 0\r\n\r\n", c.Reply, sid)
			}
		}
	}
	return err
}

func (p recordingPeer) add(m *hawser.Msg, header []byte) {
	if len(header) > 0 {
		m.Header, _ = hawser.DecodeHeadersMsg(header) // the client's own encoding
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.replies = append(p.replies, m)
}
