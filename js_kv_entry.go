package hawser

import (
	"time"

	"github.com/hawser/hawser/internal/js/kv"
)

// KeyValueEntry is one revision of a key.
type KeyValueEntry interface {
	Bucket() string
	Key() string
	Value() []byte // empty for a marker, and with MetaOnly
	Revision() uint64
	Created() time.Time // when the server stored it
	Delta() uint64      // how many entries a watch had yet to deliver after it; 0 from Get
	Operation() KeyValueOp
}

// KeyValueOp says whether an entry is a value or a marker.
type KeyValueOp uint8

// The operations.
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

// kvEntry is one pointer, so it becomes a KeyValueEntry without an allocation.
type kvEntry struct{ of *kv.Entry }

func asEntry(e *kv.Entry) KeyValueEntry { return kvEntry{e} }

func (e kvEntry) Bucket() string        { return e.of.Bucket }
func (e kvEntry) Key() string           { return e.of.Key }
func (e kvEntry) Value() []byte         { return e.of.Value }
func (e kvEntry) Revision() uint64      { return e.of.Revision }
func (e kvEntry) Created() time.Time    { return e.of.Created }
func (e kvEntry) Delta() uint64         { return e.of.Delta }
func (e kvEntry) Operation() KeyValueOp { return KeyValueOp(e.of.Op) }
