package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

// BucketKind is what distinguishes key-value buckets from object stores.
type BucketKind struct {
	StreamPrefix string // and the bucket's name make that of its stream
	Subjects     string // matches a subject of each such stream
	InvalidName  func(*Errors) error
}

// CheckName refuses what cannot name a bucket.
func (k *BucketKind) CheckName(errs *Errors, bucket string) error {
	const longest = 255 - len("OBJ_")
	if bucket == "" || len(bucket) > longest || strings.ContainsFunc(bucket, func(r rune) bool { return r > 'z' || !IsNameByte(byte(r)) }) {
		return k.InvalidName(errs)
	}
	return nil
}

// IsNameByte reports whether b may be part of a bucket's name.
func IsNameByte(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '_' || b == '-'
}

// BucketOf returns the bucket that a stream holds, if it is of this kind.
func (k *BucketKind) BucketOf(stream string) (string, bool) {
	return strings.CutPrefix(stream, k.StreamPrefix)
}

// Open looks up the stream of a bucket.
func (k *BucketKind) Open(ctx context.Context, c *Client, bucket string) (*Stream, error) {
	if err := k.CheckName(c.Err, bucket); err != nil {
		return nil, err
	}
	info, err := c.StreamInfo(ctx, k.StreamPrefix+bucket, InfoRequest{})
	if err != nil {
		return nil, Bare(c.bucketError(bucket, err), c.Err.BucketNotFound)
	}
	return c.NewStream(k.StreamPrefix+bucket, info), nil
}

// Put creates or updates the stream of a bucket, whose name is valid.
func (k *BucketKind) Put(ctx context.Context, c *Client, action Action, bucket string, cfg BucketStream) (*Stream, error) {
	cfg.Name = k.StreamPrefix + bucket
	cfg.Retention, cfg.Discard = "limits", "new"
	cfg.AllowRollup, cfg.AllowDirect = true, true
	cfg.MaxBytes = cmp.Or(cfg.MaxBytes, -1)
	cfg.Replicas = cmp.Or(cfg.Replicas, 1)
	cfg.Storage = cmp.Or(cfg.Storage, "file")
	cfg.CompressionName = "none"
	if cfg.Compression {
		cfg.CompressionName = "s2"
	}
	config, err := json.Marshal(cfg)
	if err != nil {
		return nil, err
	}
	info, err := c.PutStream(ctx, action, config)
	if err != nil {
		return nil, c.bucketError(bucket, err)
	}
	return c.NewStream(cfg.Name, info), nil
}

// Delete removes a bucket.
func (k *BucketKind) Delete(ctx context.Context, c *Client, bucket string) error {
	if err := k.CheckName(c.Err, bucket); err != nil {
		return err
	}
	return c.bucketError(bucket, c.DeleteStream(ctx, k.StreamPrefix+bucket))
}

// bucketError makes an error about a stream match the one about its bucket too.
func (c *Client) bucketError(bucket string, err error) error {
	switch {
	case errors.Is(err, c.Err.StreamNotFound):
		return fmt.Errorf("%w: %s: %w", c.Err.BucketNotFound, bucket, err)
	case errors.Is(err, c.Err.StreamNameAlreadyInUse):
		return fmt.Errorf("%w: %s: %w", c.Err.BucketExists, bucket, err)
	}
	return err
}

// BucketSettings has what the configurations of both kinds of bucket spell alike.
type BucketSettings struct {
	Description string            `json:"description,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	MaxAge      time.Duration     `json:"max_age"`
	MaxBytes    int64             `json:"max_bytes"`
	Storage     string            `json:"storage"`
	Replicas    int               `json:"num_replicas"`
	Placement   json.RawMessage   `json:"placement,omitempty"`
	RePublish   json.RawMessage   `json:"republish,omitempty"`
	Mirror      json.RawMessage   `json:"mirror,omitempty"`
	Sources     []json.RawMessage `json:"sources,omitempty"`
	Compression bool              `json:"compression"`
}

// BucketStream is the configuration of a bucket's stream.
type BucketStream struct {
	BucketSettings
	Subjects          []string      `json:"subjects,omitempty"`
	MaxMsgs           int64         `json:"max_msgs"`
	MaxConsumers      int           `json:"max_consumers"`
	MaxMsgsPerSubject int64         `json:"max_msgs_per_subject"`
	MaxMsgSize        int32         `json:"max_msg_size,omitempty"`
	Duplicates        time.Duration `json:"duplicate_window,omitempty"`
	DenyDelete        bool          `json:"deny_delete,omitempty"`
	MirrorDirect      bool          `json:"mirror_direct"`
	AllowMsgTTL       bool          `json:"allow_msg_ttl,omitempty"`
	MarkerTTL         time.Duration `json:"subject_delete_marker_ttl,omitempty"`

	// Set by Put.
	Name            string `json:"name"`
	Retention       string `json:"retention"`
	Discard         string `json:"discard"`
	AllowRollup     bool   `json:"allow_rollup_hdrs"`
	AllowDirect     bool   `json:"allow_direct"`
	CompressionName string `json:"compression"` // hides that of the settings
}
