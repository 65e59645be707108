// Package kv keeps keys and values in a stream, in the format that all NATS clients share.
//
// After a miss, a handle asks the leader beside its next gets, and stops when it finds its keys;
// miss.go weighs that against the round trip. If that question fails and the get is a miss, the leader
// is asked again, so without a leader such a miss can take three quarters of its timeout. A handle asks
// needlessly at most 64 times, and not at all once it has read a value over 16 KiB.
//
// For gets, api.Writes keeps a floor for each key that the connection has changed. A direct get below
// it goes to the leader. A floor that is too high costs only that request, so forgotten keys share one.
package kv

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

const (
	streamPrefix    = api.KVStreamPrefix
	allKeys         = ">"
	maxHistory      = 64
	duplicateWindow = 2 * time.Minute
)

// Kind opens, lists and deletes key-value buckets.
var Kind = &api.BucketKind{
	StreamPrefix: streamPrefix, Subjects: subjectPrefix("*") + allKeys,
	InvalidName: func(errs *api.Errors) error { return errs.InvalidBucketName },
}

// subjectPrefix is what precedes a key in the subjects of bucket.
func subjectPrefix(bucket string) string { return api.KVSubjectPrefix + bucket + "." }

// Bucket is a handle on one bucket.
type Bucket struct {
	js     *api.Client
	Name   string
	Stream *api.Stream

	// A key is stored under one prefix, and written to another if the bucket is
	// a mirror or lies behind an API prefix.
	storedPrefix, writePrefix string
	origin                    *api.Stream // takes the writes; it is Stream, unless that is a mirror
	originName                string      // of its bucket

	writes      *api.Writes
	mirrorCheck atomic.Pointer[mirrorCheck]
	misses      missForecast
}

// Open returns a bucket that exists.
func Open(ctx context.Context, js *api.Client, name string) (*Bucket, error) {
	stream, err := Kind.Open(ctx, js, name)
	if err != nil {
		return nil, err
	}
	return bucketIn(stream)
}

func bucketIn(stream *api.Stream) (*Bucket, error) {
	cfg, js := &stream.CachedInfo().Config, stream.Client
	if cfg.MaxMsgsPerSubject < 1 {
		return nil, js.Err.BadBucket
	}
	name := strings.TrimPrefix(stream.Name, streamPrefix)
	b := &Bucket{js: js, Name: name, Stream: stream, storedPrefix: subjectPrefix(name), writePrefix: subjectPrefix(name), origin: stream}
	prefix := js.Prefix
	if mirror := cfg.Mirror; mirror != nil {
		b.writePrefix = subjectPrefix(strings.TrimPrefix(mirror.Name, streamPrefix))
		renames := func(t api.Transform) bool { return strings.HasPrefix(t.Destination, b.storedPrefix) }
		if !slices.ContainsFunc(mirror.SubjectTransforms, renames) {
			b.storedPrefix = b.writePrefix
		}
		if mirror.External != nil && mirror.External.API != "" {
			prefix = strings.TrimSuffix(mirror.External.API, ".") + "."
		}
		b.origin = js.With(prefix, js.Timeout).NewStream(mirror.Name, new(api.StreamInfo))
	}
	b.originName, b.writes = strings.TrimPrefix(b.origin.Name, streamPrefix), core.SharedBy[api.Writes](js.Conn)
	if prefix != api.DefaultPrefix {
		b.writePrefix = prefix + b.writePrefix
	}
	return b, nil
}

// Origin returns the stream that takes the writes.
func (b *Bucket) Origin() *api.Stream { return b.origin }

// roundTrips returns how long n round trips take on the link at present.
func (b *Bucket) roundTrips(n int) time.Duration { return time.Duration(n) * b.js.Conn.Link().RTT }

// config is the view of a bucket's configuration.
type config struct {
	api.BucketSettings
	Bucket       string
	MaxValueSize int32 `json:"max_value_size"`
	History      uint8
	TTL          time.Duration
	MarkerTTL    time.Duration `json:"limit_marker_ttl"`
}

// Put creates or updates the bucket that settings, in JSON, describe.
func Put(ctx context.Context, js *api.Client, action api.Action, settings []byte) (*Bucket, error) {
	var cfg config
	err := json.Unmarshal(settings, &cfg)
	switch err = cmp.Or(err, Kind.CheckName(js.Err, cfg.Bucket)); {
	case err != nil:
		return nil, err
	case cfg.History > maxHistory:
		return nil, js.Err.HistoryTooLarge
	case cfg.Mirror != nil && len(cfg.Sources) > 0:
		return nil, js.Err.Option("a bucket cannot have both a mirror and sources")
	}
	wanted := cfg.stream()
	stream, err := Kind.Put(ctx, js, action, cfg.Bucket, wanted)
	if errors.Is(err, js.Err.StreamNameAlreadyInUse) && wanted.Mirror != nil && !wanted.MirrorDirect {
		wanted.MirrorDirect = true // as other clients make every mirror
		stream, err = Kind.Put(ctx, js, action, cfg.Bucket, wanted)
	}
	switch {
	case errors.Is(err, errors.ErrUnsupported) && cfg.MarkerTTL != 0:
		return nil, js.Err.LimitMarkerTTLNotSupported
	case err != nil:
		return nil, err
	}
	return bucketIn(stream)
}

func (cfg *config) stream() api.BucketStream {
	stream := api.BucketStream{
		BucketSettings: cfg.BucketSettings, MaxMsgsPerSubject: int64(cmp.Or(cfg.History, 1)), MaxMsgSize: cmp.Or(cfg.MaxValueSize, -1),
		MaxMsgs: -1, MaxConsumers: -1, DenyDelete: true, AllowMsgTTL: cfg.MarkerTTL != 0, MarkerTTL: cfg.MarkerTTL,
	}
	stream.MaxAge = cfg.TTL
	if cfg.Mirror != nil || len(cfg.Sources) > 0 {
		// The server gives this window to all streams but copies. nats.go gives it
		// to those too, and could not create the bucket again if it differed.
		stream.Duplicates = min(cmp.Or(cfg.TTL, duplicateWindow), duplicateWindow)
	}
	if cfg.Mirror != nil {
		mirror, _ := sourceOf(&stream.Mirror)
		copiesAll := mirror.FilterSubject == "" && len(mirror.SubjectTransforms) == 0 && mirror.OptStartSeq <= 1 && mirror.OptStartTime == nil
		// Within one account and domain, the server sets MirrorDirect as it likes.
		stream.MirrorDirect = mirror.External == nil || copiesAll
		return stream
	}
	stream.Subjects = []string{subjectPrefix(cfg.Bucket) + allKeys}
	for i, given := range cfg.Sources {
		switch source, from := sourceOf(&given); {
		case len(source.SubjectTransforms) > 0: // it is taken as it stands
		case from == cfg.Bucket: // a namesake in another domain has the right subjects
			stream.Sources[i] = given
		default:
			stream.Sources[i] = api.SetField(given, "subject_transforms", []api.Transform{{Source: subjectPrefix(from) + allKeys, Destination: stream.Subjects[0]}})
		}
	}
	return stream
}

// sourceOf makes a source name the stream of its bucket, and returns its view and that bucket.
func sourceOf(source *json.RawMessage) (view api.Source, bucket string) {
	_ = json.Unmarshal(*source, &view) // a face has written it
	bucket = strings.TrimPrefix(view.Name, streamPrefix)
	*source = api.SetField(*source, "name", streamPrefix+bucket)
	return view, bucket
}

// IsKey reports whether key is valid, and no filter.
func IsKey(key string) bool {
	for token := range strings.SplitSeq(key, ".") {
		if !isKeyToken(token) {
			return false
		}
	}
	return true
}

func isKeyFilter(filter string) bool {
	for token := range strings.SplitSeq(strings.TrimSuffix(filter, ".>"), ".") {
		if token != "*" && !isKeyToken(token) {
			return filter == allKeys
		}
	}
	return true
}

func isKeyToken(token string) bool {
	for i := range len(token) {
		if b := token[i]; !api.IsNameByte(b) && b != '/' && b != '=' {
			return false
		}
	}
	return token != ""
}
