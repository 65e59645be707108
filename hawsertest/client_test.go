package hawsertest

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A peer is one end of a raw TCP connection. Any error fails the test.
type peer struct {
	*net.TCPConn
	t *testing.T
	r *bufio.Reader
}

func newPeer(t *testing.T, conn net.Conn) *peer {
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	return &peer{conn.(*net.TCPConn), t, bufio.NewReader(conn)}
}

func dial(t *testing.T, addr string) *peer {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	return newPeer(t, conn)
}

func (p *peer) send(text string) {
	p.t.Helper()
	_, err := io.WriteString(p, text)
	require.NoError(p.t, err)
}

func (p *peer) read(n int) string {
	p.t.Helper()
	buf := make([]byte, n)
	_, err := io.ReadFull(p.r, buf)
	require.NoError(p.t, err)
	return string(buf)
}

// rest returns all that arrives before the connection ends, cleanly or not.
func (p *peer) rest() string {
	p.t.Helper()
	data, err := io.ReadAll(p.r)
	require.NotErrorIs(p.t, err, os.ErrDeadlineExceeded)
	return string(data)
}

// expectSilence checks that neither a byte nor a close arrives for a moment.
func (p *peer) expectSilence() {
	p.t.Helper()
	require.NoError(p.t, p.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	_, err := p.r.Peek(1)
	require.ErrorIs(p.t, err, os.ErrDeadlineExceeded)
	require.NoError(p.t, p.SetReadDeadline(time.Now().Add(patience)))
}

// A client speaks just enough NATS.
type client struct {
	*peer
	info serverInfo
}

type serverInfo struct {
	ID          string   `json:"server_id"`
	Name        string   `json:"server_name"`
	Version     string   `json:"version"`
	Host        string   `json:"host"`
	Domain      string   `json:"domain"`
	Nonce       string   `json:"nonce"`
	JetStream   bool     `json:"jetstream"`
	MaxPayload  int      `json:"max_payload"`
	LameDuck    bool     `json:"ldm"`
	ConnectURLs []string `json:"connect_urls"`
}

func connect(t *testing.T, addr string) *client {
	t.Helper()
	c := &client{peer: dial(t, addr)}
	c.readInfo()
	c.send(`CONNECT {"verbose":false,"protocol":1,"headers":true,"no_responders":true}` + "\r\n")
	c.send("SUB reply 99\r\n")
	c.ping()
	c.ping() // an INFO may follow the first PONG
	return c
}

func (c *client) rawLine() string {
	c.t.Helper()
	line, err := c.r.ReadString('\n')
	require.NoError(c.t, err)
	return strings.TrimSuffix(line, "\r\n")
}

func (c *client) readInfo() {
	c.t.Helper()
	for {
		if text, ok := strings.CutPrefix(c.rawLine(), "INFO "); ok {
			require.NoError(c.t, json.Unmarshal([]byte(text), &c.info))
			return
		}
	}
}

// line returns the next line that the server did not send of its own accord.
func (c *client) line() string {
	c.t.Helper()
	for {
		if line := c.rawLine(); line != "PING" && !strings.HasPrefix(line, "INFO ") {
			return line
		}
	}
}

func (c *client) ping() {
	c.t.Helper()
	c.send("PING\r\n")
	require.Equal(c.t, "PONG", c.line())
}

// message returns the header and data of the next message.
func (c *client) message() string {
	c.t.Helper()
	fields := strings.Fields(c.line())
	require.Contains(c.t, []string{"MSG", "HMSG"}, fields[0])
	size, err := strconv.Atoi(fields[len(fields)-1])
	require.NoError(c.t, err)
	return c.read(size + 2)[:size]
}

func (c *client) request(subject, body string) string {
	c.t.Helper()
	c.send(fmt.Sprintf("PUB %s reply %d\r\n%s\r\n", subject, len(body), body))
	return c.message()
}

func (c *client) createStream(name string, replicas int) {
	c.t.Helper()
	reply := c.request("$JS.API.STREAM.CREATE."+name, fmt.Sprintf(`{"name":%q,"num_replicas":%d}`, name, replicas))
	require.Contains(c.t, reply, `"did_create":true`)
}

func requireDown(t *testing.T, addr string) {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		conn.Close()
	}
	require.Error(t, err)
}
