package transport

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
)

// ClearTextError says that a server answered a TLS hello with an -ERR, as it
// does when it throttles connections or has no room for more.
type ClearTextError struct{ Text []byte }

func (e *ClearTextError) Error() string { return string(e.Text) }

// StartTLS shakes hands on conn. Closing conn is the way to interrupt it.
func StartTLS(conn net.Conn, config *tls.Config) (*tls.Conn, error) {
	recorder := &firstRead{Conn: conn}
	secure := tls.Client(recorder, config)
	err := secure.Handshake()
	if text, isErr := bytes.CutPrefix(recorder.head, []byte("-ERR ")); err != nil && isErr {
		text, _, _ = bytes.Cut(text, []byte("\r"))
		return nil, &ClearTextError{bytes.Trim(text, "'")}
	}
	return secure, err
}

// IsTLSRefusal reports whether one side has turned the other's TLS down, which
// trying again will not change.
func IsTLSRefusal(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	alert, _ := errors.AsType[*net.OpError](err)
	return untrusted || notTLS || alert != nil && alert.Op == "remote error"
}

// firstRead keeps the start of what a connection first delivers.
type firstRead struct {
	net.Conn
	head []byte
}

func (c *firstRead) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if c.head == nil && n > 0 {
		c.head = bytes.Clone(b[:min(n, 128)])
	}
	return n, err
}
