package nats

import "github.com/hawser/hawser"

// Version is the release of nats.go whose API this module offers. Servers are sent
// [hawser.Version].
const Version = "1.56.0"

func init() { hawser.CompatibleErrorsForLiterals() }

// Connect is [hawser.Connect] with [hawser.CompatibleErrors].
func Connect(url string, options ...Option) (*Conn, error) {
	return hawser.Connect(url, append([]Option{hawser.CompatibleErrors(true)}, options...)...)
}

// GetDefaultOptions is [hawser.GetDefaultOptions] with [hawser.CompatibleErrors].
func GetDefaultOptions() Options {
	o := hawser.GetDefaultOptions()
	_ = hawser.CompatibleErrors(true)(&o) // it cannot fail
	return o
}

// ErrorHandler is [hawser.ErrorHandler] with [hawser.CompatibleErrors], since a library
// may give this option to a program that passes it to [hawser.Connect].
func ErrorHandler(cb ErrHandler) Option {
	return func(o *Options) error {
		o.AsyncErrorCB = cb
		return hawser.CompatibleErrors(true)(o)
	}
}
