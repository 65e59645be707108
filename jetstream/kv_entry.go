package jetstream

import (
	"time"

	"github.com/hawser/hawser"
)

// KeyValueEntry is one revision of a key.
type KeyValueEntry interface {
	Bucket() string
	Key() string
	Value() []byte // empty for a marker, and with MetaOnly
	Revision() uint64
	Created() time.Time // when the server stored it
	Delta() uint64      // how many entries a watch had yet to deliver behind it; 0 from Get
	Operation() KeyValueOp
}

// KeyValueOp says whether an entry is a value or a marker.
type KeyValueOp uint8

// The operations. A key that expires leaves a KeyValuePurge, if its bucket has
// a LimitMarkerTTL.
const (
	KeyValuePut KeyValueOp = iota
	KeyValueDelete
	KeyValuePurge
)

func (op KeyValueOp) String() string {
	switch op {
	case KeyValuePut:
		return "KeyValuePutOp"
	case KeyValueDelete:
		return "KeyValueDeleteOp"
	case KeyValuePurge:
		return "KeyValuePurgeOp"
	}
	return "Unknown Operation"
}

// The header of a marker that a client writes, and its values.
const (
	kvOperationHeader = "KV-Operation"
	kvDelete          = "DEL"
	kvPurge           = "PURGE"
)

// operationOf reads the markers of clients, and those of the server.
func operationOf(h hawser.Header) KeyValueOp {
	switch h.Get(kvOperationHeader) {
	case kvDelete:
		return KeyValueDelete
	case kvPurge:
		return KeyValuePurge
	}
	switch h.Get(MarkerReasonHeader) {
	case "Remove":
		return KeyValueDelete
	case "MaxAge", "Purge":
		return KeyValuePurge
	}
	return KeyValuePut
}

type kvEntry struct {
	bucket, key     string
	value           []byte
	revision, delta uint64
	created         time.Time
	op              KeyValueOp
}

func (e *kvEntry) Bucket() string        { return e.bucket }
func (e *kvEntry) Key() string           { return e.key }
func (e *kvEntry) Value() []byte         { return e.value }
func (e *kvEntry) Revision() uint64      { return e.revision }
func (e *kvEntry) Created() time.Time    { return e.created }
func (e *kvEntry) Delta() uint64         { return e.delta }
func (e *kvEntry) Operation() KeyValueOp { return e.op }
