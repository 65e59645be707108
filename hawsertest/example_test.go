package hawsertest_test

import (
	"bufio"
	"fmt"
	"log"
	"net"
	"strings"

	"github.com/hawser/hawser/hawsertest"
)

// A stream outlasts a crash of its server. In a test, use NewServer, and any
// NATS client in place of the bare socket.
func ExampleStartServer() {
	server, err := hawsertest.StartServer(hawsertest.JetStream())
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	request(server.Addr(), "$JS.API.STREAM.CREATE.ORDERS", `{"name":"ORDERS"}`)
	fmt.Println(request(server.Addr(), "ORDERS", "before the crash"))
	if err := server.Restart(); err != nil {
		log.Print(err)
		return
	}
	fmt.Println(request(server.Addr(), "ORDERS", "after it"))

	// Output:
	// {"stream":"ORDERS","seq":1}
	// {"stream":"ORDERS","seq":2}
}

// request returns the reply to one message, or what went wrong.
func request(addr, subject, body string) string {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	fmt.Fprintf(conn, "CONNECT {}\r\nSUB reply 1\r\nPUB %s reply %d\r\n%s\r\n", subject, len(body), body)
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "MSG ") && lines.Scan() {
			return strings.ReplaceAll(lines.Text(), " ", "") // servers differ in their spacing
		}
	}
	return "no reply"
}
