package object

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

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/watch"
)

// Meta is what a writer says about an object.
type Meta struct {
	Name        string            `json:"name"`
	Description string            `json:"description,omitempty"`
	Headers     core.Header       `json:"headers,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Opts        *Options          `json:"options,omitempty"`
}

// Options says how an object is stored.
type Options struct {
	Link      *Link  `json:"link,omitempty"`
	ChunkSize uint32 `json:"max_chunk_size,omitempty"`
}

// Link is the target of a link.
type Link struct {
	Bucket string `json:"bucket"`
	Name   string `json:"name,omitempty"` // empty for the whole bucket
}

// Info describes one version of an object, as it is stored.
type Info struct {
	Meta
	Bucket  string    `json:"bucket"`
	NUID    string    `json:"nuid"`
	Size    uint64    `json:"size"`
	ModTime time.Time `json:"mtime"`
	Chunks  uint32    `json:"chunks"`
	Digest  string    `json:"digest,omitempty"`
	Deleted bool      `json:"deleted,omitempty"`
}

// clone is for a write that may go on when the caller has its maps back.
func (m *Meta) clone() Meta {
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

func (m *Meta) link() *Link {
	if m.Opts == nil {
		return nil
	}
	return m.Opts.Link
}

// EncodeDigest spells a SHA-256 hash as an Info does.
func EncodeDigest(data hash.Hash) string {
	return "SHA-256=" + base64.URLEncoding.EncodeToString(data.Sum(nil))
}

// DecodeDigest returns the hash in the Digest of an Info.
func DecodeDigest(errs *api.Errors, data string) ([]byte, error) {
	_, encoded, ok := strings.Cut(data, "=")
	if !ok {
		return nil, errs.InvalidDigestFormat
	}
	return base64.URLEncoding.DecodeString(encoded)
}

// checkName refuses what JSON would turn into another name.
func (s *Store) checkName(name string, ifEmpty error) error {
	switch {
	case name == "":
		return ifEmpty
	case !utf8.ValidString(name):
		return fmt.Errorf("%w: name %q is not valid UTF-8", s.js.Err.BadObjectMeta, name)
	}
	return nil
}

func infoPrefix(bucket string) string { return "$O." + bucket + ".M." }

func chunkPrefix(bucket string) string { return "$O." + bucket + ".C." }

func (s *Store) infoSubject(name string) string {
	return infoPrefix(s.Name) + encodeName(name)
}

func encodeName(name string) string { return base64.URLEncoding.EncodeToString([]byte(name)) }

// decodeName leaves a name as it is if its writer has not encoded it.
func decodeName(encoded string) string {
	name, err := base64.URLEncoding.DecodeString(encoded)
	if err != nil {
		return encoded
	}
	return string(name)
}

// chunkSubject is the only way from an info to its chunks. Any writer may have
// stored the nuid, and a wildcard in it would stand for other objects' data.
func (s *Store) chunkSubject(info *Info) (string, error) {
	if !api.IsName(info.NUID) {
		return "", fmt.Errorf("%w: nuid %.64q is not one literal token", s.js.Err.BadObjectMeta, info.NUID)
	}
	return chunkPrefix(s.Name) + info.NUID, nil
}

// streamInfo reports on the bucket's stream, and on the subjects that filter matches.
func (s *Store) streamInfo(ctx context.Context, filter string) (*api.StreamInfo, error) {
	return step(ctx, s.js, func(ctx context.Context) (*api.StreamInfo, error) {
		return s.js.Unreported().StreamInfo(ctx, s.Stream.Name, api.InfoRequest{SubjectsFilter: filter})
	})
}

// countChunks asks how many messages the bucket holds on a chunk subject.
func (s *Store) countChunks(ctx context.Context, subject string) (uint64, error) {
	info, err := s.streamInfo(ctx, subject)
	if err != nil {
		return 0, err
	}
	return info.State.Subjects[subject], nil
}

// decodeInfo returns nil for what is no info.
func decodeInfo(data []byte, stored time.Time) *Info {
	info := new(Info)
	if json.Unmarshal(data, info) != nil || info.Name == "" {
		return nil
	}
	info.ModTime = stored.UTC()
	return info
}

// Info describes an object. It follows no link.
func (s *Store) Info(ctx context.Context, name string, showDeleted bool) (*Info, error) {
	if err := s.checkName(name, s.js.Err.NameRequired); err != nil {
		return nil, err
	}
	record, err := s.record(ctx, name)
	if err != nil {
		return nil, err
	}
	info, err := record.readable(s.js.Err)
	if err == nil && info.Deleted && !showDeleted {
		return nil, s.js.Err.ObjectNotFound
	}
	return info, err
}

// typicalInfoSize is that of an info's message, with its headers and a short description.
const typicalInfoSize = 768

func watchSpec[T any](s *Store, opts watch.Options, convert func(*Info) T) watch.Spec[T] {
	opts.MetaOnly = false // an info has no data to leave out, and is itself the body
	return watch.Spec[T]{
		Stream: s.Stream.Name, Subjects: []string{infoPrefix(s.Name) + ">"}, Options: opts, EntrySize: typicalInfoSize,
		Decode: func(m core.Msg, at api.Ack) (none T, _ watch.Kind) {
			info := decodeInfo(m.Data, time.Unix(0, int64(at.UnixNano)))
			if info == nil { // one bad writer must not hide all other objects
				s.js.Conn.Report(fmt.Errorf("%w: skipped sequence %d of bucket %s", s.js.Err.BadObjectMeta, at.StreamSeq, s.Name))
				return none, watch.Unwanted
			}
			switch {
			case !info.Deleted:
				return convert(info), watch.Value
			case opts.IgnoreDeletes:
				return none, watch.Unwanted
			}
			return convert(info), watch.Deletion
		},
		Marker: func(subject string, _ uint64) T {
			name := decodeName(strings.TrimPrefix(subject, infoPrefix(s.Name)))
			return convert(&Info{Meta: Meta{Name: name}, Bucket: s.Name, ModTime: time.Now().UTC(), Deleted: true})
		},
	}
}

// Watch follows the objects of a bucket. convert makes a face's info.
func Watch[T any](ctx context.Context, s *Store, opts watch.Options, convert func(*Info) T) (*watch.Watcher[T], error) {
	return watch.Start(ctx, s.js, watchSpec(s, opts, convert))
}

// List describes all objects.
func List[T any](ctx context.Context, s *Store, showDeleted bool, convert func(*Info) T) (listed []T, _ error) {
	infos, err := watch.List(ctx, s.js, watchSpec(s, watch.Options{}, func(info *Info) *Info { return info }))
	// An object that changed during the listing came more than once.
	latest := make(map[string]*Info, len(infos))
	for _, info := range infos {
		latest[info.Name] = info
	}
	for _, info := range infos {
		if latest[info.Name] == info && (!info.Deleted || showDeleted) {
			listed = append(listed, convert(info))
		}
	}
	if err == nil && listed == nil {
		err = s.js.Err.NoObjectsFound
	}
	return listed, err
}
