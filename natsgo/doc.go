// Package nats is Hawser under the names of nats.go. One line in the go.mod of a main
// module switches the whole program, libraries included:
//
//	replace github.com/nats-io/nats.go => github.com/hawser/hawser/natsgo <version>
//
// Its types are those of package [github.com/hawser/hawser], which documents
// them. Import that too for what Hawser adds. The parts that nats.go has deprecated,
// such as [EncodedConn], exist only here.
//
// Its connections have hawser.CompatibleErrors, which keeps handlers that were written
// for nats.go working.
package nats

// No package of this module may import another, not even in a test: under the line
// above they have other import paths. What they must share is in package hawser/encoders.

//go:generate go run ./internal/generate
