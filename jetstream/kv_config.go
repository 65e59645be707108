package jetstream

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

const (
	kvStreamPrefix    = "KV_"
	kvDuplicateWindow = 2 * time.Minute
)

// kvSubjectPrefix is what precedes a key in the subjects of bucket.
func kvSubjectPrefix(bucket string) string { return "$KV." + bucket + "." }

// KeyValueConfig describes a bucket. Only Bucket is required. A limit of zero
// means none.
type KeyValueConfig struct {
	Bucket       string        `json:"bucket"` // of A-Z a-z 0-9 _ and -
	Description  string        `json:"description,omitempty"`
	MaxValueSize int32         `json:"max_value_size,omitempty"` // headers count too
	History      uint8         `json:"history,omitempty"`        // revisions kept of each key: 1, the default, to 64
	TTL          time.Duration `json:"ttl,omitempty"`            // the life of each entry
	MaxBytes     int64         `json:"max_bytes,omitempty"`      // a full bucket refuses writes
	Storage      StorageType   `json:"storage,omitempty"`
	Replicas     int           `json:"num_replicas,omitempty"` // 1, the default, to 5
	Placement    *Placement    `json:"placement,omitempty"`
	RePublish    *RePublish    `json:"republish,omitempty"`

	// Mirror names the bucket that this is a copy of. Writes go there.
	Mirror *StreamSource `json:"mirror,omitempty"`
	// Sources name buckets whose keys are merged in. One with SubjectTransforms
	// is taken as it stands, and so names any stream.
	Sources []*StreamSource `json:"sources,omitempty"`

	Compression bool `json:"compression,omitempty"`
	// LimitMarkerTTL is the life of the marker that an expired key leaves for
	// watchers: a second or more, rounded up. KeyTTL and PurgeTTL need it, and it needs server 2.11.
	LimitMarkerTTL time.Duration     `json:"limit_marker_ttl,omitempty"`
	Metadata       map[string]string `json:"metadata,omitempty"`
}

// streamConfig checks cfg, and leaves what it points to alone.
func (cfg *KeyValueConfig) streamConfig() (StreamConfig, error) {
	switch err := checkBucketName(cfg.Bucket, ErrInvalidBucketName); {
	case err != nil:
		return StreamConfig{}, err
	case cfg.History > KeyValueMaxHistory:
		return StreamConfig{}, ErrHistoryTooLarge
	case cfg.Mirror != nil && len(cfg.Sources) > 0:
		return StreamConfig{}, invalidOption("a bucket cannot have both a mirror and sources")
	}
	stream := StreamConfig{
		Name: kvStreamPrefix + cfg.Bucket, Description: cfg.Description, Metadata: cfg.Metadata,
		MaxMsgsPerSubject: int64(cmp.Or(cfg.History, 1)), MaxAge: cfg.TTL,
		MaxBytes: cmp.Or(cfg.MaxBytes, -1), MaxMsgSize: cmp.Or(cfg.MaxValueSize, -1), MaxMsgs: -1, MaxConsumers: -1,
		Storage: cfg.Storage, Replicas: cmp.Or(cfg.Replicas, 1), Placement: cfg.Placement, RePublish: cfg.RePublish,
		Discard: DiscardNew, DenyDelete: true, AllowRollup: true, AllowDirect: true,
		AllowMsgTTL: cfg.LimitMarkerTTL != 0, SubjectDeleteMarkerTTL: cfg.LimitMarkerTTL,
	}
	if cfg.Compression {
		stream.Compression = S2Compression
	}
	if cfg.Mirror != nil || len(cfg.Sources) > 0 {
		// The server gives this window to all streams but copies. nats.go gives it
		// to those too, and could not create the bucket again if it differed.
		stream.Duplicates = min(cmp.Or(cfg.TTL, kvDuplicateWindow), kvDuplicateWindow)
	}
	if cfg.Mirror != nil {
		mirror := *cfg.Mirror
		mirror.Name = kvStreamPrefix + strings.TrimPrefix(mirror.Name, kvStreamPrefix)
		// Within one account and domain, the server sets MirrorDirect as it likes.
		local := mirror.External == nil && mirror.Domain == ""
		stream.Mirror, stream.MirrorDirect = &mirror, local || copiesAll(&mirror)
		return stream, nil
	}
	stream.Subjects = []string{kvSubjectPrefix(cfg.Bucket) + AllKeys}
	for _, source := range cfg.Sources {
		stream.Sources = append(stream.Sources, bucketSource(source, cfg.Bucket))
	}
	return stream, nil
}

// copiesAll reports whether a mirror has each key of its origin, under the same subject.
func copiesAll(mirror *StreamSource) bool {
	return mirror.FilterSubject == "" && len(mirror.SubjectTransforms) == 0 && mirror.OptStartSeq <= 1 && mirror.OptStartTime == nil
}

// bucketSource makes source copy the keys of a bucket into the bucket named into.
func bucketSource(source *StreamSource, into string) *StreamSource {
	if source == nil || len(source.SubjectTransforms) > 0 {
		return source // prepareStream refuses nil
	}
	s, from := *source, strings.TrimPrefix(source.Name, kvStreamPrefix)
	s.Name = kvStreamPrefix + from
	if from != into { // a namesake in another domain has the right subjects
		s.SubjectTransforms = []SubjectTransformConfig{{
			Source: kvSubjectPrefix(from) + AllKeys, Destination: kvSubjectPrefix(into) + AllKeys,
		}}
	}
	return &s
}

// keyValueOn returns the bucket that s holds.
func (js *client) keyValueOn(s *stream) (KeyValue, error) {
	cfg := &s.CachedInfo().Config
	if cfg.MaxMsgsPerSubject < 1 {
		return nil, ErrBadBucket
	}
	bucket := strings.TrimPrefix(s.name, kvStreamPrefix)
	stored := kvSubjectPrefix(bucket)
	origin, originStream, api := stored, s.name, js.prefix
	if mirror := cfg.Mirror; mirror != nil {
		originStream = mirror.Name
		origin = kvSubjectPrefix(strings.TrimPrefix(mirror.Name, kvStreamPrefix))
		renames := func(t SubjectTransformConfig) bool { return strings.HasPrefix(t.Destination, stored) }
		if !slices.ContainsFunc(mirror.SubjectTransforms, renames) {
			stored = origin
		}
		if mirror.External != nil && mirror.External.APIPrefix != "" {
			api = strings.TrimSuffix(mirror.External.APIPrefix, ".") + "."
		}
	}
	if api != DefaultAPIPrefix {
		origin = api + origin
	}
	return &keyValue{js: js, bucket: bucket, stream: s, storedPrefix: stored, writePrefix: origin, origin: originStream}, nil
}
