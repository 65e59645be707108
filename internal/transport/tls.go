package transport

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"syscall"
)

// ClearTextError says that a server answered a TLS hello with an -ERR, as it
// does when it throttles connections or has no room for more.
type ClearTextError struct{ Text []byte }

func (e *ClearTextError) Error() string { return string(e.Text) }

const (
	maxRecord     = 16<<10 + 256 + 5 // on the wire
	tlsReadBuffer = 4 * maxRecord
)

// TLS is a TLS connection that reads several records at a time, where
// crypto/tls would make a system call and return for each.
type TLS struct {
	*tls.Conn
	under *readAhead
}

// StartTLS shakes hands on conn. Closing conn is the way to interrupt it.
func StartTLS(conn net.Conn, config *tls.Config) (*TLS, error) {
	under := &readAhead{Conn: conn, buffer: bufio.NewReaderSize(conn, tlsReadBuffer)}
	secure := &TLS{tls.Client(under, config), under}
	err := secure.Handshake()
	if text, isErr := bytes.CutPrefix(under.head, []byte("-ERR ")); err != nil && isErr {
		text, _, _ = bytes.Cut(text, []byte("\r"))
		return nil, &ClearTextError{bytes.Trim(text, "'")}
	}
	return secure, err
}

// Read goes on for as long as a whole record has surely arrived.
func (c *TLS) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	for err == nil && n < len(b) && c.under.buffer.Buffered() >= maxRecord {
		var more int
		more, err = c.Conn.Read(b[n:])
		n += more
	}
	return n, err
}

// IsTLSRefusal reports whether one side has turned the other's TLS down, which
// trying again will not change.
func IsTLSRefusal(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	alert, _ := errors.AsType[*net.OpError](err)
	return untrusted || notTLS || alert != nil && alert.Op == "remote error"
}

// IsHangUp reports whether the peer has closed or reset the connection.
func IsHangUp(err error) bool {
	const windowsReset = syscall.Errno(10054)
	return slices.ContainsFunc([]error{io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE, windowsReset},
		func(target error) bool { return errors.Is(err, target) })
}

// readAhead buffers a connection's input, and keeps the start of it.
type readAhead struct {
	net.Conn
	buffer *bufio.Reader
	head   []byte
}

func (c *readAhead) Read(b []byte) (int, error) {
	n, err := c.buffer.Read(b)
	if c.head == nil && n > 0 {
		c.head = bytes.Clone(b[:min(n, 128)])
	}
	return n, err
}
