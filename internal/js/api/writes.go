package api

import (
	"hash/maphash"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
)

// What the stream and the subjects of a key-value bucket begin with.
const (
	KVStreamPrefix  = "KV_"
	KVSubjectPrefix = "$KV."
)

// UnknownSequence stands for that of a change which the server has not numbered.
const UnknownSequence = math.MaxUint64

// writeGeneration is how many keys Writes remembers at least, and half of the most.
const writeGeneration = 32_768

// A Floor is the least that a read of a key must find. The zero value admits anything.
type Floor struct {
	Sequence uint64
	Removed  bool // finding nothing is right too
	Since    time.Time
}

// Admits reports whether a read may return the message at sequence, or with 0 none.
func (f Floor) Admits(sequence uint64) bool {
	return sequence >= f.Sequence || sequence == 0 && f.Removed
}

// Writes has a Floor for each key that a connection has changed, so that its reads can detect
// a replica that lags. A floor that is too high costs only a question to the leader. So keys
// may share one, and do when they are forgotten, or when a bucket has a namesake.
type Writes struct {
	mu            sync.Mutex
	recent, older map[keyID]Floor

	// By the lowest byte of a keyID.
	forgotten [256]Floor     // for the keys that have none of their own
	changed   [256]time.Time // when keys were changed that are not known
}

// A keyID is a hash. Its lowest byte depends on the bucket alone, and the next bit is
// set for a leader's answer, and clear for a write.
type keyID uint64

const answerBit = 1 << 8

var keySeed = maphash.MakeSeed()

func idOf(bucket, key string) keyID {
	return keyID(maphash.String(keySeed, key)<<9^maphash.String(keySeed, bucket)) &^ answerBit
}

// answeredAt keeps apart the answers of namesakes in different domains and accounts.
func (id keyID) answeredAt(apiPrefix string) keyID {
	return id ^ keyID(maphash.String(keySeed, apiPrefix)<<9) | answerBit
}

// Changed notes that a stream has acknowledged a change to subject, which may be a
// filter or empty. It may be called under a lock.
func (c *Client) Changed(stream, subject string, sequence uint64) {
	bucket, isKV := strings.CutPrefix(stream, KVStreamPrefix)
	if !isKV {
		return
	}
	_, subject, _ = strings.Cut(subject, KVSubjectPrefix) // which may follow an API prefix
	named, key, _ := strings.Cut(subject, ".")
	w := core.SharedBy[Writes](c.Conn)
	w.mu.Lock()
	defer w.mu.Unlock()
	if key == "" || strings.ContainsAny(key, "*>") {
		w.changed[uint8(idOf(bucket, ""))] = time.Now()
		return
	}
	id := idOf(named, key)
	before, _ := w.findLocked(id)
	w.putLocked(id, Floor{Sequence: max(sequence, before.Sequence), Since: time.Now()}) // acks may be noted out of order
}

// Floor returns the floor of a key, in the bucket that is behind apiPrefix.
func (w *Writes) Floor(apiPrefix, bucket, key string) Floor {
	id := idOf(bucket, key)
	w.mu.Lock()
	defer w.mu.Unlock()
	floor, found := w.findLocked(id)
	if !found {
		floor = w.forgotten[uint8(id)]
	}
	if at := w.changed[uint8(id)]; !at.IsZero() && !at.Before(floor.Since) {
		floor = Floor{Sequence: UnknownSequence, Since: at}
	}
	if floor.Sequence == 0 {
		return floor
	}
	if answer, _ := w.findLocked(id.answeredAt(apiPrefix)); answer.Since.After(floor.Since) {
		return answer
	}
	return floor
}

// Answered sets the floor of a key to what its leader had when it was asked, at floor.Since.
// That holds until the next write.
func (w *Writes) Answered(apiPrefix, bucket, key string, floor Floor) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.putLocked(idOf(bucket, key).answeredAt(apiPrefix), floor)
}

// Waive drops the floor of a key, unless the key was written after since.
func (w *Writes) Waive(bucket, key string, since time.Time) {
	id := idOf(bucket, key)
	w.mu.Lock()
	defer w.mu.Unlock()
	if floor, found := w.findLocked(id); found && !floor.Since.After(since) {
		w.putLocked(id, Floor{Since: floor.Since})
	}
}

func (w *Writes) findLocked(id keyID) (Floor, bool) {
	floor, found := w.recent[id]
	if !found {
		floor, found = w.older[id]
	}
	return floor, found
}

func (w *Writes) putLocked(id keyID, floor Floor) {
	if len(w.recent) == writeGeneration {
		w.forgetOlderLocked()
	}
	if w.recent == nil {
		w.recent = map[keyID]Floor{}
	}
	w.recent[id] = floor
	delete(w.older, id)
}

func (w *Writes) forgetOlderLocked() {
	for id, floor := range w.older {
		if id&answerBit != 0 {
			continue
		}
		shared := &w.forgotten[uint8(id)]
		shared.Sequence = max(shared.Sequence, floor.Sequence)
		if floor.Since.After(shared.Since) {
			shared.Since = floor.Since
		}
	}
	clear(w.older)
	w.recent, w.older = w.older, w.recent
}
