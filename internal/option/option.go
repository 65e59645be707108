// Package option applies functional options. It skips nil ones, and stops at the
// first error.
package option

// Apply calls each option with settings.
func Apply[T any, Opt ~func(*T) error](settings *T, opts []Opt) error {
	for _, opt := range opts {
		if opt != nil {
			if err := opt(settings); err != nil {
				return err
			}
		}
	}
	return nil
}

// Each is Apply for options that cannot fail.
func Each[T any, Opt ~func(*T)](settings *T, opts []Opt) {
	for _, opt := range opts {
		if opt != nil {
			opt(settings)
		}
	}
}

// ApplyMethod is Apply for options that are interfaces.
func ApplyMethod[T any, Opt comparable](settings *T, opts []Opt, method func(Opt, *T) error) error {
	var none Opt
	for _, opt := range opts {
		if opt != none {
			if err := method(opt, settings); err != nil {
				return err
			}
		}
	}
	return nil
}

// Collect is ApplyMethod for options that cannot fail.
func Collect[T any, Opt comparable](opts []Opt, method func(Opt, *T)) (settings T) {
	var none Opt
	for _, opt := range opts {
		if opt != none {
			method(opt, &settings)
		}
	}
	return settings
}
