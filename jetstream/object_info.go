package jetstream

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"hash"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/api"
)

// ObjectMeta is what a writer says about an object. Only Name is required.
type ObjectMeta struct {
	Name        string             `json:"name"`
	Description string             `json:"description,omitempty"`
	Headers     hawser.Header      `json:"headers,omitempty"`
	Metadata    map[string]string  `json:"metadata,omitempty"`
	Opts        *ObjectMetaOptions `json:"options,omitempty"`
}

// ObjectMetaOptions says how an object is stored.
type ObjectMetaOptions struct {
	Link      *ObjectLink `json:"link,omitempty"`           // set by AddLink and AddBucketLink; Put refuses it
	ChunkSize uint32      `json:"max_chunk_size,omitempty"` // by default 128 KiB; no chunk exceeds the server's max_payload
}

// ObjectLink is the target of a link.
type ObjectLink struct {
	Bucket string `json:"bucket"`
	Name   string `json:"name,omitempty"` // empty for the whole bucket
}

// ObjectInfo describes one version of an object.
type ObjectInfo struct {
	ObjectMeta
	Bucket  string    `json:"bucket"`
	NUID    string    `json:"nuid"`  // names the subject of this version's chunks
	Size    uint64    `json:"size"`  // of the data, in bytes
	ModTime time.Time `json:"mtime"` // by the server's clock, except in the result of a write
	Chunks  uint32    `json:"chunks"`
	Digest  string    `json:"digest,omitempty"` // see GetObjectDigestValue
	Deleted bool      `json:"deleted,omitempty"`
}

// clone is for a write that may go on when the caller has its maps back.
func (m *ObjectMeta) clone() ObjectMeta {
	c := *m
	c.Headers, c.Metadata = maps.Clone(m.Headers), maps.Clone(m.Metadata)
	for key, values := range c.Headers {
		c.Headers[key] = slices.Clone(values)
	}
	if m.Opts != nil {
		c.Opts = new(*m.Opts)
	}
	return c
}

func (m *ObjectMeta) link() *ObjectLink {
	if m.Opts == nil {
		return nil
	}
	return m.Opts.Link
}

// GetObjectDigestValue spells a SHA-256 hash as [ObjectInfo] does.
func GetObjectDigestValue(data hash.Hash) string {
	return "SHA-256=" + base64.URLEncoding.EncodeToString(data.Sum(nil))
}

// DecodeObjectDigest returns the hash in the Digest of an [ObjectInfo].
func DecodeObjectDigest(data string) ([]byte, error) {
	_, encoded, ok := strings.Cut(data, "=")
	if !ok {
		return nil, ErrInvalidDigestFormat
	}
	return base64.URLEncoding.DecodeString(encoded)
}

// checkObjectName refuses what JSON would turn into another name.
func checkObjectName(name string, ifEmpty error) error {
	switch {
	case name == "":
		return ifEmpty
	case !utf8.ValidString(name):
		return fmt.Errorf("%w: name %q is not valid UTF-8", ErrBadObjectMeta, name)
	}
	return nil
}

func infoPrefix(bucket string) string  { return "$O." + bucket + ".M." }
func chunkPrefix(bucket string) string { return "$O." + bucket + ".C." }

func (s *objectStore) infoSubject(name string) string {
	return infoPrefix(s.bucket) + encodeObjectName(name)
}

func encodeObjectName(name string) string { return base64.URLEncoding.EncodeToString([]byte(name)) }

// chunkSubject is the only way from an info to its chunks. Any writer may have
// stored the nuid, and a wildcard in it would stand for other objects' data.
func (s *objectStore) chunkSubject(info *ObjectInfo) (string, error) {
	if !api.IsName(info.NUID) {
		return "", fmt.Errorf("%w: nuid %.64q is not one literal token", ErrBadObjectMeta, info.NUID)
	}
	return chunkPrefix(s.bucket) + info.NUID, nil
}

// streamInfo reports on the bucket's stream, and on the subjects that filter matches.
func (s *objectStore) streamInfo(ctx context.Context, filter string) (*StreamInfo, error) {
	return step(ctx, s.js, func(ctx context.Context) (*StreamInfo, error) {
		return s.js.streamInfo(ctx, s.stream.name, streamInfoRequest{SubjectsFilter: filter})
	})
}

// countChunks asks how many messages the bucket holds on a chunk subject.
func (s *objectStore) countChunks(ctx context.Context, subject string) (uint64, error) {
	info, err := s.streamInfo(ctx, subject)
	if err != nil {
		return 0, err
	}
	return info.State.Subjects[subject], nil
}

// decodeObjectInfo returns nil for what is no info.
func decodeObjectInfo(data []byte, stored time.Time) *ObjectInfo {
	info := new(ObjectInfo)
	if json.Unmarshal(data, info) != nil || info.Name == "" {
		return nil
	}
	info.ModTime = stored.UTC()
	return info
}

// GetObjectInfoOpt changes [ObjectStore.GetInfo].
type GetObjectInfoOpt func(opts *getObjectInfoOpts) error

type getObjectInfoOpts struct{ showDeleted bool }

// GetObjectInfoShowDeleted describes a deleted object too.
func GetObjectInfoShowDeleted() GetObjectInfoOpt {
	return func(o *getObjectInfoOpts) error {
		o.showDeleted = true
		return nil
	}
}

func (s *objectStore) GetInfo(ctx context.Context, name string, opts ...GetObjectInfoOpt) (*ObjectInfo, error) {
	var o getObjectInfoOpts
	if err := apply(&o, opts); err != nil {
		return nil, err
	}
	return s.info(ctx, name, o.showDeleted)
}

func (s *objectStore) info(ctx context.Context, name string, showDeleted bool) (*ObjectInfo, error) {
	if err := checkObjectName(name, ErrNameRequired); err != nil {
		return nil, err
	}
	record, err := s.record(ctx, name)
	if err != nil {
		return nil, err
	}
	info, err := record.readable()
	if err == nil && info.Deleted && !showDeleted {
		return nil, ErrObjectNotFound
	}
	return info, err
}
