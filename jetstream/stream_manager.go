package jetstream

import "context"

// StreamManager is the part of [JetStream] that manages streams. Without
// JetStream on the server, its calls return hawser.ErrNoResponders.
//
// A setting that the server is too old for gives an error that names it and
// matches [errors.ErrUnsupported]. Where AccountInfo tells the server's age,
// nothing has been changed. Elsewhere the stream exists without the setting, and
// the error says so.
type StreamManager interface {
	// CreateStream creates a stream. If one of that name exists, it succeeds
	// when the configurations agree, and else returns ErrStreamNameAlreadyInUse.
	CreateStream(ctx context.Context, cfg StreamConfig) (Stream, error)

	// UpdateStream replaces a stream's whole configuration, so a field left at
	// zero returns to its default. It returns ErrStreamNotFound if there is none.
	UpdateStream(ctx context.Context, cfg StreamConfig) (Stream, error)

	// CreateOrUpdateStream updates a stream, or creates it if there is none.
	// Several clients may call it for one stream at once.
	CreateOrUpdateStream(ctx context.Context, cfg StreamConfig) (Stream, error)

	// Stream looks a stream up, or returns ErrStreamNotFound.
	Stream(ctx context.Context, stream string) (Stream, error)

	// StreamNameBySubject names the stream that stores subject, or returns
	// ErrStreamNotFound. Of several that a wildcard matches, it names the first.
	StreamNameBySubject(ctx context.Context, subject string) (string, error)

	// DeleteStream removes a stream with its messages and consumers, or returns
	// ErrStreamNotFound.
	DeleteStream(ctx context.Context, stream string) error

	// ListStreams reports on each stream.
	ListStreams(context.Context, ...StreamListOpt) StreamInfoLister

	// StreamNames names each stream, which costs the server less than ListStreams.
	StreamNames(context.Context, ...StreamListOpt) StreamNameLister
}

func (js *client) CreateStream(ctx context.Context, cfg StreamConfig) (Stream, error) {
	markerTTL := cfg.SubjectDeleteMarkerTTL
	if err := js.prepareStream(ctx, &cfg); err != nil {
		return nil, err
	}
	s, err := js.putStream(ctx, "CREATE", &cfg)
	if err == ErrStreamNameAlreadyInUse && markerTTL != cfg.SubjectDeleteMarkerTTL {
		cfg.SubjectDeleteMarkerTTL = markerTTL // as a client that does not round has made it
		return js.putStream(ctx, "CREATE", &cfg)
	}
	return s, err
}

func (js *client) UpdateStream(ctx context.Context, cfg StreamConfig) (Stream, error) {
	if err := js.prepareStream(ctx, &cfg); err != nil {
		return nil, err
	}
	return js.putStream(ctx, "UPDATE", &cfg)
}

// prepareStream checks cfg, and brings it into the form that servers take.
func (js *client) prepareStream(ctx context.Context, cfg *StreamConfig) (err error) {
	if err = cfg.checkNames(); err != nil {
		return err
	}
	if *cfg, err = resolveDomains(*cfg); err != nil {
		return err
	}
	cfg.SubjectDeleteMarkerTTL = wholeSeconds(cfg.SubjectDeleteMarkerTTL)
	return js.checkSupported(ctx, inUse(streamFeatures(cfg, cfg))...)
}

func (js *client) putStream(ctx context.Context, operation string, cfg *StreamConfig) (Stream, error) {
	info, err := call[StreamInfo](ctx, js, "STREAM."+operation+"."+cfg.Name, cfg)
	switch {
	case err != nil:
		return nil, bare(err, ErrStreamNameAlreadyInUse, ErrStreamNotFound)
	case info.Config.Name == "":
		return nil, ErrInvalidJetStreamResponse
	}
	if err := checkKept("stream", cfg.Name, streamFeatures(cfg, &info.Config)); err != nil {
		return nil, err
	}
	s := &stream{js: js, name: cfg.Name}
	s.info.Store(info)
	return s, nil
}

func (js *client) Stream(ctx context.Context, name string) (Stream, error) {
	if err := checkStreamName(name); err != nil {
		return nil, err
	}
	s := &stream{js: js, name: name}
	if _, err := s.Info(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

func (js *client) StreamNameBySubject(ctx context.Context, subject string) (string, error) {
	if err := checkFilter(subject); err != nil {
		return "", err
	}
	for name, err := range js.streamNames(ctx, WithStreamListSubject(subject)) {
		return name, err
	}
	return "", ErrStreamNotFound
}

func (js *client) DeleteStream(ctx context.Context, name string) error {
	if err := checkStreamName(name); err != nil {
		return err
	}
	return bare(succeeded(ask[outcome](ctx, js, "STREAM.DELETE."+name)), ErrStreamNotFound)
}
