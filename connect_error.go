package hawser

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/hawser/hawser/internal/creds"
	"github.com/hawser/hawser/internal/serverpool"
)

// ConnectError says that no server could be used. It matches [ErrNoServers]
// and each of its reasons.
//
// Connect returns a bare sentinel instead where that says it all and nats.go
// does so too; in particular ErrNoServers, when every server refused the TCP
// connection.
type ConnectError struct {
	Reasons []error // for each server, why its last attempt failed
}

func (e *ConnectError) Error() string {
	if refusal := e.commonRefusal(); refusal != "" {
		return "nats: " + refusal
	}
	if len(e.Reasons) == 1 {
		return e.Reasons[0].Error()
	}
	var text strings.Builder
	text.WriteString(ErrNoServers.Error())
	separator := ": "
	for _, reason := range e.Reasons {
		text.WriteString(separator + strings.TrimPrefix(reason.Error(), "nats: "))
		separator = "; "
	}
	return text.String()
}

// commonRefusal returns the words in which every server has refused the credentials,
// or "". Programs compare that text.
func (e *ConnectError) commonRefusal() (text string) {
	for _, reason := range e.Reasons {
		refusal, ok := reason.(*ServerError) //nolint:errorlint // a wrapper has a hint to add
		if !ok || !refusal.kind.auth || text != "" && text != refusal.Text {
			return ""
		}
		text = refusal.Text
	}
	return text
}

// Unwrap returns the reasons.
func (e *ConnectError) Unwrap() []error { return e.Reasons }

// Is reports whether target is ErrNoServers.
func (e *ConnectError) Is(target error) bool { return target == ErrNoServers }

// Retryable reports whether any server may be usable later.
func (e *ConnectError) Retryable() bool { return slices.ContainsFunc(e.Reasons, Retryable) }

// plain returns the bare sentinel that all reasons come down to, or else e.
func (e *ConnectError) plain() error {
	common := ErrNoServers
	for i, reason := range e.Reasons {
		var sentinel error
		if e, ok := errors.AsType[*TransportError](reason); ok {
			sentinel = mismatch(e.Err)
		}
		if isRefused(reason) {
			sentinel = ErrNoServers
		}
		if sentinel == nil || i > 0 && sentinel != common {
			return e
		}
		common = sentinel
	}
	return common
}

func isRefused(err error) bool {
	const windowsRefused = syscall.Errno(10061)
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, windowsRefused)
}

// mismatch returns the sentinel in err that says that a server does not suit
// this client's options, or nil.
func mismatch(err error) error {
	for _, sentinel := range []error{ErrNoInfoReceived, ErrJsonParse, ErrNoEchoNotSupported, ErrNkeysNotSupported, ErrTokenAlreadySet} {
		if errors.Is(err, sentinel) {
			return sentinel
		}
	}
	return nil
}

// This file adds likely causes to the errors of connecting, and keeps secrets out of them.

const (
	probablyNotNATS = "this is probably not a NATS server's client port"
	encodingAdvice  = `write a comma in credentials or a query as %2C, a "?" as %3F and an "@" as %40, and give each server its scheme`
)

// silenceHint says why a handshake may have timed out.
func (a *attempt) silenceHint(l *link) string {
	switch {
	case l.info != nil || a.hadLink:
		return ""
	case a.startsWithTLS() || a.dialerTLS:
		return " (no INFO came, so " + probablyNotNATS + ", or the server is frozen)"
	case a.wantsTLS:
		return " (no INFO came, so " + probablyNotNATS + "; or does the server expect TLSHandshakeFirst?)"
	}
	return " (no INFO came, so " + probablyNotNATS + ", or the server is frozen or expects TLS first)"
}

// hangUpHint says why a peer may have closed before its INFO.
func (a *attempt) hangUpHint() string {
	if a.hadLink {
		return ""
	}
	return ", so " + probablyNotNATS + ", or a proxy with no server behind it"
}

// explain adds to a refusal what is amiss with the client's own settings.
func (a *attempt) explain(err error) error {
	var hints []string
	switch {
	case errors.Is(err, ErrAuthorization):
		hints = a.creds.paddingHints()
	case errors.Is(err, ErrTLS):
		hints = a.opts.skippedCertHints()
	}
	if len(hints) == 0 {
		return err
	}
	return fmt.Errorf("%w (%s)", err, strings.Join(hints, "; "))
}

// paddingHints names the credentials that have quotes or spaces around them. They
// are sent as they are, since those could belong to them.
func (c *credentials) paddingHints() (hints []string) {
	for _, part := range []struct{ value, name, variables string }{
		{c.User, "the user", "NATS_USER"}, {c.Password, "the password", "NATS_PASSWORD"}, {c.Token, "the token", "NATS_TOKEN NATS_USER"},
	} {
		if !creds.IsPadded(part.value) {
			continue
		}
		for variable := range strings.FieldsSeq(part.variables) {
			if os.Getenv(variable) == part.value {
				part.name = variable
			}
		}
		hints = append(hints, part.name+" has quotes or spaces around it")
	}
	return hints
}

// withholdHost takes the address out of err if it may be a piece of a secret. Once
// something has answered there, it is known to be an address.
func withholdHost(server *serverpool.Server, err error) error {
	e, ok := errors.AsType[*TransportError](err)
	switch {
	case !ok || server.Alias == "" || e.Op == "handshake":
		return err
	case e.Op == "dial":
		return &TransportError{Server: server.Alias, Op: e.Op, Err: withheldDialError{e.Err}}
	}
	return &TransportError{Server: server.Alias, Op: e.Op, Err: e.Err}
}

// A withheldDialError prints only those parts of its cause that cannot hold the address.
type withheldDialError struct{ cause error }

func (e withheldDialError) Unwrap() error { return e.cause }

func (e withheldDialError) Error() string {
	reason := "failed"
	if _, ok := errors.AsType[*net.DNSError](e.cause); ok {
		reason = "the host's name could not be looked up"
	} else if errno, ok := errors.AsType[syscall.Errno](e.cause); ok {
		reason = errno.Error()
	} else if timeout, ok := errors.AsType[net.Error](e.cause); ok && timeout.Timeout() {
		reason = "timed out"
	}
	return reason + " (the address is withheld, since it may be a piece of a secret: " + encodingAdvice + ")"
}
