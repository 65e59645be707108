package hawser

import (
	"hash"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/object"
)

// ObjectMeta is what a writer says about an object. Only Name is required.
type ObjectMeta struct {
	Name        string             `json:"name"`
	Description string             `json:"description,omitempty"`
	Headers     Header             `json:"headers,omitempty"`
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

func (m *ObjectMeta) forEngine() object.Meta {
	meta := object.Meta{Name: m.Name, Description: m.Description, Headers: core.Header(m.Headers), Metadata: m.Metadata}
	if m.Opts != nil {
		meta.Opts = &object.Options{Link: (*object.Link)(m.Opts.Link), ChunkSize: m.Opts.ChunkSize}
	}
	return meta
}

func objectInfoOf(info *object.Info) *ObjectInfo {
	meta := ObjectMeta{Name: info.Name, Description: info.Description, Headers: Header(info.Headers), Metadata: info.Metadata}
	if info.Opts != nil {
		meta.Opts = &ObjectMetaOptions{Link: (*ObjectLink)(info.Opts.Link), ChunkSize: info.Opts.ChunkSize}
	}
	return &ObjectInfo{meta, info.Bucket, info.NUID, info.Size, info.ModTime, info.Chunks, info.Digest, info.Deleted}
}

func withObjectInfo(info *object.Info, err error) (*ObjectInfo, error) {
	if err != nil {
		return nil, objectError(err)
	}
	return objectInfoOf(info), nil
}

// GetObjectDigestValue spells a SHA-256 hash as [ObjectInfo] does.
func GetObjectDigestValue(data hash.Hash) string { return object.EncodeDigest(data) }

// DecodeObjectDigest returns the hash in the Digest of an [ObjectInfo].
func DecodeObjectDigest(data string) ([]byte, error) { return object.DecodeDigest(jsErrors, data) }
