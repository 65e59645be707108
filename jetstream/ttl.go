package jetstream

import (
	"context"
	"fmt"
	"time"
)

// maxTTL keeps the moment of expiry within a server's 64 bits of nanoseconds.
// Beyond those, a message expires at once.
const maxTTL = 100 * 365 * 24 * time.Hour

// wholeSeconds rounds a TTL up, since servers drop its fraction. One under a
// second stays as it is, for the server to refuse.
func wholeSeconds(ttl time.Duration) time.Duration {
	if ttl < time.Second {
		return ttl
	}
	return (min(ttl, maxTTL) + time.Second - 1).Truncate(time.Second)
}

// raisesTTL reports whether a server would keep a message for the marker's TTL
// instead of ttl. It does so without a word.
func (cfg *StreamConfig) raisesTTL(ttl time.Duration) bool {
	return cfg.MaxMsgsPerSubject != 1 && wholeSeconds(ttl) < cfg.SubjectDeleteMarkerTTL.Truncate(time.Second)
}

// checkEntryTTL refuses a TTL that the bucket would not keep to.
func (kv *keyValue) checkEntryTTL(ctx context.Context, ttl time.Duration) error {
	cfg := &kv.stream.CachedInfo().Config
	writesElsewhere := cfg.Mirror != nil && cfg.Mirror.External == nil
	if ttl == 0 || !writesElsewhere && !cfg.raisesTTL(ttl) {
		return nil
	}
	// The bucket may have been updated since it was opened.
	ctx, cancel := kv.js.boundToHalf(ctx)
	defer cancel()
	if info, err := (&stream{js: kv.js, name: kv.origin}).Info(ctx); err == nil {
		cfg = &info.Config
	}
	if !cfg.raisesTTL(ttl) {
		return nil
	}
	return invalidOption(fmt.Sprintf("a bucket with a History above 1 would raise the TTL of %v to its LimitMarkerTTL of %v", ttl, cfg.SubjectDeleteMarkerTTL))
}
