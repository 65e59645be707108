// Handlers prints whether the end of a link or a server's error reaches the ErrorHandler,
// and whether with a subscription. The test beside this folder runs it on natsgo and on nats.go.
package main

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"time"

	nats "github.com/hawser/hawser/natsgo"
)

func main() {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	fmt.Printf("Version\t%s\n", nats.Version)
	for _, words := range []string{
		"", "garbage", "HMSG a 1 5 5\r\nabcde", "-ERR 'Stale Connection'", "-ERR 'maximum connections exceeded'",
		"-ERR 'maximum account active connections exceeded'", "-ERR 'Authorization Violation'", "-ERR 'User Authentication Expired'",
		"-ERR 'User Authentication Revoked'", "-ERR 'Account Authentication Expired'", `-ERR 'Permissions Violation for Publish to "b"'`,
	} {
		fmt.Printf("link that ends with %q\t%v\n", words, calls(words, ""))
	}
	for _, words := range []string{"-ERR 'maximum connections exceeded'", "-ERR 'Authorization Violation'"} {
		fmt.Printf("attempt that ends with %q\t%v\n", words, calls("", words))
	}
}

// calls returns, for each call of the handler until the connection is back, whether it
// had a subscription. The first link ends with lastWords, and the next is refused, if
// there is a refusal.
func calls(lastWords, refusal string) (hadSub []bool) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	defer listener.Close()
	go func() {
		serve(listener, "SUB", lastWords)
		if refusal != "" {
			serve(listener, "PING", refusal)
		}
		serve(listener, "never", "")
	}()
	back := make(chan struct{})
	nc, err := nats.Connect(listener.Addr().String(), nats.Timeout(time.Minute), nats.ReconnectWait(time.Millisecond),
		nats.ReconnectHandler(func(*nats.Conn) { close(back) }),
		nats.ErrorHandler(func(_ *nats.Conn, sub *nats.Subscription, _ error) { hadSub = append(hadSub, sub != nil) }))
	check(err)
	defer nc.Close()
	_, err = nc.SubscribeSync("a")
	check(err)
	select {
	case <-back:
	case <-time.After(20 * time.Second):
		panic("no reconnect")
	}
	return hadSub
}

// serve answers the PINGs of one link up to a line with the given prefix, sends its
// last words, and hangs up.
func serve(listener net.Listener, prefix, lastWords string) {
	conn, err := listener.Accept()
	check(err)
	send := func(line string) { _, _ = io.WriteString(conn, line+"\r\n") } // the client may have hung up
	send(`INFO {"proto":1,"headers":true,"max_payload":1024}`)
	lines := bufio.NewScanner(conn)
	for lines.Scan() && !strings.HasPrefix(lines.Text(), prefix) {
		if lines.Text() == "PING" {
			send("PONG")
		}
	}
	if lastWords != "" {
		send(lastWords)
	}
	// A reset could overtake the last words.
	_ = conn.(*net.TCPConn).CloseWrite()
	go func() {
		defer conn.Close()
		_, _ = io.Copy(io.Discard, conn)
	}()
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
