package hawsertest

import "net"

// A link is one connection through a Proxy: a socket to the client, a socket to
// the server, and a pipe each way between them. Its methods need Proxy.mu.
type link struct {
	proxy  *Proxy
	pipes  map[Direction]*pipe
	closed bool
}

func newLink(p *Proxy, client, server *net.TCPConn) *link {
	for _, conn := range []*net.TCPConn{client, server} {
		// These fail only on a dead socket, which the first read reports.
		_ = conn.SetReadBuffer(socketBuffer)
		_ = conn.SetWriteBuffer(socketBuffer)
	}
	l := &link{proxy: p}
	up, down := newPipe(l, ToServer, client, server), newPipe(l, ToClient, server, client)
	up.reverse, down.reverse = down, up
	l.pipes = map[Direction]*pipe{ToServer: up, ToClient: down}
	return l
}

// closeIfSpent closes the link once neither direction has a use. One is not
// enough: the other may still hold a server's last words, or be hiding a close.
func (l *link) closeIfSpent() {
	if l.pipes[ToServer].spent() && l.pipes[ToClient].spent() {
		l.close()
	}
}

func (l *link) close() {
	l.closed = true
	delete(l.proxy.links, l)
	for _, p := range l.pipes {
		p.src.Close()
		p.wake()
	}
}
