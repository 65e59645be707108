// Package roundtrips holds the test that counts the serial round trips of every
// JetStream call against table.txt.
//
// The files named shared_*_test.go use only what nats.go has too. The compat module
// builds them against nats.go, and so checks the table's other column.
package roundtrips
