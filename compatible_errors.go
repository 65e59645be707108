package hawser

import "sync/atomic"

// CompatibleErrors suits the calls of the [ErrorHandler] to a handler that was written
// for nats.go, which may exit on any error, or read sub.Subject without a check.
// Module natsgo turns it on for its connections. It changes two things.
//
// What names no lost message is logged with log/slog, and the handler is not called: a
// lost link, a failed attempt to connect, an unreadable certificate in a bundle, an
// existing consumer that keeps other settings, and an error that a JetStream consumer
// recovers from by itself.
//
// The subscription is nil only where it is in nats.go: for refused or expired
// credentials, a permissions violation, [ErrMaxSubscriptionsExceeded] and
// [ErrDrainTimeout]. Any other error that concerns no subscription, such as a
// [LossError], comes with a closed one, which has no subject and the type [NilSubscription].
func CompatibleErrors(enabled bool) Option {
	return set(func(o *Options) { o.compatibleErrors = &enabled })
}

// CompatibleErrorsForLiterals turns [CompatibleErrors] on, in the whole program, for
// [Options] that do not come from [GetDefaultOptions] or [Connect]. It is for module
// natsgo, which shares that type and so cannot mark its own literals.
func CompatibleErrorsForLiterals() { compatibleLiterals.Store(true) }

var compatibleLiterals atomic.Bool

// natsGoReportsWithNil reports whether nats.go gives err to its ErrorHandler without a
// subscription. An error that only wraps one of these is Hawser's own.
func natsGoReportsWithNil(err error) bool {
	switch err {
	case ErrAuthorization, ErrAuthExpired, ErrAuthRevoked, ErrAccountAuthExpired, ErrMaxSubscriptionsExceeded, ErrDrainTimeout:
		return true
	}
	refusal, ok := err.(*ServerError) //nolint:errorlint // see above
	return ok && refusal.kind.sentinel == ErrPermissionViolation
}
