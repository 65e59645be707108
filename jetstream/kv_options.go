package jetstream

import "time"

// KVCreateOpt changes [KeyValue.Create].
type KVCreateOpt interface {
	configureCreate(*kvCreateOpts)
}

type kvCreateOpts struct{ ttl time.Duration }

type kvCreateOpt func(*kvCreateOpts)

func (f kvCreateOpt) configureCreate(o *kvCreateOpts) { f(o) }

// KeyTTL removes the entry once it is so old: a second or more, or 0 for never.
// A fraction of a second is rounded up, and the bucket's own TTL still applies.
//
// The bucket needs a LimitMarkerTTL. With a History above 1, a server keeps no entry
// for less than that, so a shorter ttl fails with [ErrInvalidOption].
func KeyTTL(ttl time.Duration) KVCreateOpt {
	return kvCreateOpt(func(o *kvCreateOpts) { o.ttl = ttl })
}

func parseCreateOpts(opts []KVCreateOpt) (o kvCreateOpts, err error) {
	for _, opt := range opts {
		if opt != nil {
			opt.configureCreate(&o)
		}
	}
	return o, checkTTL(o.ttl)
}

// KVDeleteOpt changes [KeyValue.Delete] and [KeyValue.Purge].
type KVDeleteOpt interface {
	configureDelete(*kvDeleteOpts)
}

type kvDeleteOpts struct {
	revision uint64
	ttl      time.Duration
}

type kvDeleteOpt func(*kvDeleteOpts)

func (f kvDeleteOpt) configureDelete(o *kvDeleteOpts) { f(o) }

// LastRevision makes the call fail with [ErrKeyRevisionMismatch] unless the key
// is at revision. Zero sets no condition.
func LastRevision(revision uint64) KVDeleteOpt {
	return kvDeleteOpt(func(o *kvDeleteOpts) { o.revision = revision })
}

// PurgeTTL is [KeyTTL] for the marker that Purge writes. Delete refuses it with
// [ErrTTLOnDeleteNotSupported].
func PurgeTTL(ttl time.Duration) KVDeleteOpt {
	return kvDeleteOpt(func(o *kvDeleteOpts) { o.ttl = ttl })
}

func parseDeleteOpts(opts []KVDeleteOpt) (o kvDeleteOpts, err error) {
	for _, opt := range opts {
		if opt != nil {
			opt.configureDelete(&o)
		}
	}
	return o, checkTTL(o.ttl)
}

func checkTTL(ttl time.Duration) error {
	if ttl < 0 {
		return invalidOption("a TTL cannot be negative")
	}
	return nil
}

// KVPurgeOpt changes [KeyValue.PurgeDeletes].
type KVPurgeOpt interface {
	markerAge() time.Duration
}

// DeleteMarkersOlderThan is the age from which [KeyValue.PurgeDeletes] removes
// a marker, by the caller's clock. Zero means 30 minutes, and less means any age.
type DeleteMarkersOlderThan time.Duration

const defaultMarkerAge = 30 * time.Minute

func (d DeleteMarkersOlderThan) markerAge() time.Duration {
	if d == 0 {
		return defaultMarkerAge
	}
	return time.Duration(d)
}
