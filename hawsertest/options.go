package hawsertest

// An Option configures a server. A nil one does nothing.
type Option func(*settings)

// settings is what the options ask for.
type settings struct {
	jetStream bool
	ipv6      bool
	webSocket bool
	tls       tlsSettings
	auth      authSettings
	config    []string
	version   *string // nil leaves the choice to the environment
}

// JetStream enables JetStream, with its store in the server's temporary folder.
func JetStream() Option {
	return func(s *settings) { s.jetStream = true }
}

// Config adds text to the server's configuration file. It may be given several
// times; where a top-level key repeats, the last one counts. A jetstream block
// that names no store_dir gets the one in the server's temporary folder.
//
// The client address and the log destination belong to this package, and text
// that sets them is refused. So is text that would undo another option, such as
// a tls block beside [TLS].
func Config(text string) Option {
	return func(s *settings) { s.config = append(s.config, text) }
}

// Version runs the given nats-server release, such as "v2.10.27", whatever the
// environment says.
func Version(v string) Option {
	return func(s *settings) { s.version = &v }
}

// with returns s changed by opts. If opts have any Config text, it replaces all
// that s had.
func (s settings) with(opts []Option) settings {
	next := s
	next.config = nil
	apply(&next, opts)
	if next.config == nil {
		next.config = s.config
	}
	return next
}

// apply skips nil options, as the client does.
func apply[Target any, Option ~func(*Target)](target *Target, opts []Option) {
	for _, opt := range opts {
		if opt != nil {
			opt(target)
		}
	}
}
