// Package jetstream is [github.com/hawser/hawser/jetstream] under the import path
// that it has in nats.go.
package jetstream
