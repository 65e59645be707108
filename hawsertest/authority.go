package hawsertest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// An Authority is a certificate authority that lasts for one test. Its methods
// may be called from any goroutine.
type Authority struct {
	tb     testing.TB
	cert   *x509.Certificate
	key    *ecdsa.PrivateKey
	caFile string
}

// A KeyPair names the PEM files of a certificate and of its private key.
type KeyPair struct {
	CertFile, KeyFile string
}

// NewAuthority makes an authority with a new key. Its files, and those that it
// issues, are removed when the test ends.
func NewAuthority(tb testing.TB) *Authority {
	tb.Helper()
	a := &Authority{tb: tb}
	a.cert, a.key = a.sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "hawsertest " + rand.Text()},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	})
	a.caFile = writeFile(tb, "ca.pem", encodePEM("CERTIFICATE", a.cert.Raw))
	return a
}

// CAFile returns the path of the authority's own certificate, in PEM form.
func (a *Authority) CAFile() string {
	return a.caFile
}

// Pool returns a new pool that trusts this authority alone.
func (a *Authority) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(a.cert)
	return pool
}

// Issue makes a certificate, good for a server or a client, for the given DNS
// names and IP addresses. With none, it is for localhost, 127.0.0.1 and ::1.
func (a *Authority) Issue(hosts ...string) KeyPair {
	a.tb.Helper()
	if len(hosts) == 0 {
		hosts = []string{"localhost", "127.0.0.1", "::1"}
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: hosts[0]},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	cert, key := a.sign(template)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(a.tb, "encode key", err)
	return KeyPair{
		CertFile: writeFile(a.tb, "cert.pem", encodePEM("CERTIFICATE", cert.Raw)),
		KeyFile:  writeFile(a.tb, "key.pem", encodePEM("PRIVATE KEY", keyDER)),
	}
}

// sign makes a key and its certificate. The first is the authority's own, and
// signs itself.
func (a *Authority) sign(template *x509.Certificate) (*x509.Certificate, *ecdsa.PrivateKey) {
	a.tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(a.tb, "make key", err)
	issuer, issuerKey := a.cert, a.key
	if issuer == nil {
		issuer, issuerKey = template, key
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)
	must(a.tb, "make certificate", err)
	cert, err := x509.ParseCertificate(der)
	must(a.tb, "make certificate", err)
	return cert, key
}

func encodePEM(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

// writeFile puts data in a new folder that lasts until the test ends.
func writeFile(tb testing.TB, name string, data []byte) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), name)
	must(tb, "write "+name, os.WriteFile(path, data, 0o600))
	return path
}

func must(tb testing.TB, action string, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal("hawsertest: " + action + ": " + err.Error())
	}
}
