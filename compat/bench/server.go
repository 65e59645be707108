package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"time"

	"github.com/hawser/hawser/hawsertest"
)

// An endpoint says how a client reaches the server.
type endpoint struct {
	Addr   string
	CAFile string // set if the client is to use TLS
}

// A server is the nats-server of one workload.
type server struct {
	*hawsertest.Server
	endpoint endpoint
	cluster  *clusterOwner // optional

	link      *link         // optional
	roundTrip time.Duration // across it
}

// startServer returns a server with all that w needs for measurements of length d.
func (w workload) startServer(d time.Duration) (*server, error) {
	switch {
	case w.kind == far:
		return w.startFarServer(d)
	case w.keys:
		return w.startBucketServer()
	case w.tls:
		return startTLSServer()
	case w.replicated:
		return startCluster()
	case w.kind == storing, w.kind == calling:
		return startStreamServer(0, w.size)
	case w.kind == replaying:
		return startStreamServer(streamLength(d), w.size)
	}
	return startPlainServer()
}

func startPlainServer(opts ...hawsertest.Option) (*server, error) {
	s, err := hawsertest.StartServer(opts...)
	if err != nil {
		return nil, err
	}
	return &server{Server: s, endpoint: endpoint{Addr: s.Addr()}}, nil
}

func startStreamServer(messages, size int) (*server, error) {
	s, err := startPlainServer(hawsertest.JetStream())
	if err != nil {
		return nil, err
	}
	if err := createStream(s.endpoint, 1, messages, size); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// startTLSServer leaves TLS optional, so that a bare socket can publish to the receivers.
func startTLSServer() (*server, error) {
	file, err := os.CreateTemp("", "hawser-bench-*.pem")
	if err != nil {
		return nil, err
	}
	path := file.Name()
	if err := errors.Join(writeIdentity(file), file.Close()); err != nil {
		os.Remove(path)
		return nil, err
	}
	s, err := startPlainServer(hawsertest.TLS(hawsertest.KeyPair{CertFile: path, KeyFile: path}), hawsertest.TLSOptional())
	if err != nil {
		os.Remove(path)
		return nil, err
	}
	s.endpoint.CAFile = path
	return s, nil
}

// Close stops the server and removes its files.
func (s *server) Close() {
	s.Server.Close()
	if s.link != nil {
		s.link.close()
	}
	if s.cluster != nil {
		s.cluster.close()
	}
	if s.endpoint.CAFile != "" {
		os.Remove(s.endpoint.CAFile)
	}
}

// writeIdentity writes a self-signed certificate for loopback, and its key.
// A hawsertest.Authority would need a running test.
func writeIdentity(file *os.File) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().AddDate(0, 0, 7)}
	certDER, errCert := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyDER, errKey := x509.MarshalPKCS8PrivateKey(key)
	return errors.Join(errCert, errKey,
		pem.Encode(file, &pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		pem.Encode(file, &pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}
