// Package hawsertest runs real NATS servers for tests, and breaks them on demand.
//
// A [Server] is a nats-server child process that a test can kill, restart,
// freeze, reload or put in lame duck mode. It listens on loopback, keeps its
// files in a temporary folder, and ends when the test binary does, however that
// ends. A [Cluster] is several of them. A [Proxy] stands between a client and a
// server and cuts, stalls, delays, throttles or drops the traffic. The package
// works with any client.
//
// To call a [hawser.HandlerFunc] without a server, make its message with [Request]
// or [StreamMsg].
//
// # TLS and authentication
//
// An [Authority] issues certificates, and an [Operator] issues users with JWTs.
// All keys are made for the one test:
//
//	ca, operator := hawsertest.NewAuthority(t), hawsertest.NewOperator(t)
//	server := hawsertest.NewServer(t, hawsertest.TLS(ca.Issue()), hawsertest.TrustOperator(operator))
//	nc, err := hawser.Connect(server.URL(), hawser.RootCAs(ca.CAFile()), hawser.UserCredentials(operator.Issue().CredsFile))
//
// [UserInfo], [Token] and [NKeys] set up the simpler kinds of authentication.
//
// # The server binary
//
// The first of these that is set chooses the binary:
//
//   - the [Version] option;
//   - NATS_SERVER, the path or command name of a binary;
//   - NATS_SERVER_VERSION, a release such as v2.10.27;
//   - the default, v2.15.3.
//
// A release is built on first use by "go install", which takes about a minute,
// and is kept in the folder hawsertest under [os.UserCacheDir]. A server that
// cannot be had fails the test; it never skips it.
//
// # Platforms
//
// Ports come from 20000 to 29999, below the usual range for outbound connections.
// Each is reserved against other test binaries even while its server is down.
//
// Unix systems need /bin/sh. Windows has no signals, so there Stop, Freeze,
// Thaw, LameDuck and Reload return an error that matches [errors.ErrUnsupported].
package hawsertest
