package hawser

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/hawser/hawser/internal/creds"
	"github.com/hawser/hawser/internal/transport"
)

// Errors about TLS.
var (
	ErrClientCertOrRootCAsRequired = errors.New("nats: at least one of certCB or rootCAsCB must be set")
	ErrConnectionNotTLS            = errors.New("nats: connection is not tls")
	ErrMultipleTLSConfigs          = errors.New("nats: multiple tls.Configs not allowed")
	ErrSecureConnWanted            = errors.New("nats: secure connection not available")
	ErrTLS                         = errors.New("nats: tls error")
)

// TLSCertHandler returns the client's certificate for one attempt to connect.
type TLSCertHandler func() (tls.Certificate, error)

// RootCAsHandler returns the authorities to trust in one attempt to connect.
type RootCAsHandler func() (*x509.CertPool, error)

// Secure demands TLS of every server, with the given configuration or else the system's roots. Each of
// the other TLS options, and a tls:// or wss:// URL, demands it too. So does having used TLS once. That
// holds for discovered servers too: one without TLS is sent nothing, and gives [ErrSecureConnWanted].
//
// A [CustomDialer] with a method SkipTLSHandshake() bool that returns true takes that duty over: the
// client makes no handshake, uses no TLS configuration, and checks no certificate.
func Secure(tls ...*tls.Config) Option {
	return func(o *Options) error {
		if len(tls) > 1 {
			return ErrMultipleTLSConfigs
		}
		o.Secure = true
		if len(tls) == 1 {
			o.TLSConfig = tls[0]
		}
		return nil
	}
}

// TLSHandshakeFirst starts TLS before the server's greeting, as a server with
// handshake_first expects.
func TLSHandshakeFirst() Option {
	return set(func(o *Options) { o.Secure, o.TLSHandshakeFirst = true, true })
}

// RootCAs trusts only the authorities in the given PEM files, which are read
// again for each attempt to connect.
//
// A file without a usable certificate is an error. One certificate among others that is damaged or
// indented is skipped, and named by its line: to the ErrorHandler once Connect has succeeded, and in
// the error of any attempt that TLS fails.
func RootCAs(file ...string) Option { return rootCAs(files(file)...) }

func rootCAs(sources ...creds.Source) Option {
	return func(o *Options) error {
		latest := new(skippedCerts)
		err := ClientTLSConfig(nil, func() (*x509.CertPool, error) {
			pool := x509.NewCertPool()
			var all []error
			for _, source := range sources {
				skipped, err := source.AddRoots(pool)
				if err != nil {
					return nil, fmt.Errorf("nats: error loading or parsing rootCA file: %w", err)
				}
				all = append(all, skipped)
			}
			latest.Store(&all)
			return pool, nil
		})(o)
		o.skippedRoots = latest
		return err
	}
}

// ClientCert presents the certificate in the given PEM files, which are read
// again for each attempt to connect. The key must not be encrypted. A certificate
// of the chain that cannot be read is named as for [RootCAs].
func ClientCert(certFile, keyFile string) Option {
	return clientCert(creds.File(certFile), creds.File(keyFile))
}

func clientCert(chain, key creds.Source) Option {
	return func(o *Options) error {
		latest := new(skippedCerts)
		err := ClientTLSConfig(func() (tls.Certificate, error) {
			cert, skipped, err := creds.KeyPair(chain, key)
			if err != nil {
				return cert, fmt.Errorf("nats: error loading client certificate: %w", err)
			}
			latest.Store(&[]error{skipped})
			return cert, nil
		}, nil)(o)
		o.skippedChain = latest
		return err
	}
}

// skippedCerts has what the latest reading of each file left out, or nil for nothing.
type skippedCerts struct{ atomic.Pointer[[]error] }

func (o *Options) skippedCertHints() (hints []string) {
	for _, latest := range []*skippedCerts{o.skippedRoots, o.skippedChain} {
		if latest == nil || latest.Load() == nil {
			continue
		}
		for _, skipped := range *latest.Load() {
			if skipped != nil {
				hints = append(hints, skipped.Error())
			}
		}
	}
	return hints
}

// reportSkippedCerts warns of certificates that may be missed only at the next rotation.
func (nc *Conn) reportSkippedCerts() {
	for _, hint := range nc.opts.skippedCertHints() {
		nc.reportAdvisory(errors.New("nats: " + hint))
	}
}

// ClientTLSConfig fetches the client's certificate, the authorities to trust,
// or both, for each attempt to connect. Each is also called once at the start,
// so that a mistake shows at once.
func ClientTLSConfig(certCB TLSCertHandler, rootCAsCB RootCAsHandler) Option {
	return func(o *Options) error {
		if certCB == nil && rootCAsCB == nil {
			return ErrClientCertOrRootCAsRequired
		}
		if certCB != nil {
			o.TLSCertCB, o.skippedChain = certCB, nil
		}
		if rootCAsCB != nil {
			o.RootCAsCB, o.skippedRoots = rootCAsCB, nil
		}
		o.Secure = true
		_, err := (&Options{TLSCertCB: certCB, RootCAsCB: rootCAsCB}).tlsConfig("")
		return err
	}
}

func (o *Options) wantsTLS() bool {
	return o.Secure || o.TLSHandshakeFirst || o.TLSConfig != nil || o.TLSCertCB != nil || o.RootCAsCB != nil
}

func (o *Options) dialerSkipsTLS() bool {
	dialer, ok := o.CustomDialer.(interface{ SkipTLSHandshake() bool })
	return ok && o.InProcessServer == nil && dialer.SkipTLSHandshake()
}

func (o *Options) tlsConfig(serverName string) (config *tls.Config, err error) {
	config = cmp.Or(o.TLSConfig.Clone(), new(tls.Config))
	if config.ServerName == "" {
		config.ServerName = serverName
	}
	if o.TLSCertCB != nil {
		cert, err := o.TLSCertCB()
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{cert}
	}
	if o.RootCAsCB != nil {
		config.RootCAs, err = o.RootCAsCB()
	}
	return config, err
}

func (l *link) startTLS(config *tls.Config) error {
	secure, err := transport.StartTLS(l.raw, config)
	if refusal, ok := errors.AsType[*transport.ClearTextError](err); ok {
		return newServerError(l.server.String(), refusal.Text)
	}
	if err != nil {
		return l.transportError("handshake", fmt.Errorf("%w: %w", ErrTLS, err))
	}
	l.secure, l.conn = secure, secure
	return nil
}

// upgradeToTLS starts TLS after the greeting. Whatever else came in clear must
// not be taken for something that the verified server said.
func (l *link) upgradeToTLS(config *tls.Config) error {
	if l.parser.Buffered() > 0 {
		_, err := l.readOp(l.fillOnce)
		if err == nil {
			err = &ProtocolError{Server: l.server.String(), Err: errors.New("clear text between INFO and TLS")}
		}
		return err
	}
	return l.startTLS(config)
}

// TLSConnectionState returns the TLS state of the present link.
func (nc *Conn) TLSConnectionState() (tls.ConnectionState, error) {
	l := nc.currentLink()
	if l == nil {
		return tls.ConnectionState{}, ErrDisconnected
	}
	if l.secure != nil {
		return l.secure.ConnectionState(), nil
	}
	if dialed, ok := l.raw.(*tls.Conn); ok { // by a custom dialer
		return dialed.ConnectionState(), nil
	}
	return tls.ConnectionState{}, l.noTLSState()
}
