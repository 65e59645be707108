// Package core is all that the JetStream engine and micro know of a connection.
package core
