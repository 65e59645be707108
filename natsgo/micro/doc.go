// Package micro is [github.com/hawser/hawser/micro] under the import path
// that it has in nats.go.
package micro
