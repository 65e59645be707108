package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
)

// Action says whether a stream or a consumer may be new, and whether it may exist.
type Action string

// The actions, as a server spells them for a consumer.
const (
	Create         Action = "create"
	Update         Action = "update"
	CreateOrUpdate Action = ""
)

// How long the first try waits for an answer that
// a cluster may never give.
const (
	firstLookWait = 250 * time.Millisecond
	firstPutWait  = time.Second
)

// maxTTL keeps the moment of expiry within a server's 64 bits of nanoseconds.
// Beyond those, a message expires at once.
const maxTTL = 100 * 365 * 24 * time.Hour

// WholeSeconds rounds a TTL up, since servers drop its fraction. One under a
// second stays as it is, for the server to refuse.
func WholeSeconds(ttl time.Duration) time.Duration {
	if ttl < time.Second {
		return ttl
	}
	return (min(ttl, maxTTL) + time.Second - 1).Truncate(time.Second)
}

// A streamPut is a configuration to send, with its view.
type streamPut struct {
	StreamSettings
	config []byte
}

// PutStream creates or updates the stream that config, in JSON, describes.
func (c *Client) PutStream(ctx context.Context, action Action, config []byte) (*StreamInfo, error) {
	given := streamPut{config: config}
	if err := cmp.Or(c.Err.checkEncoded(config), json.Unmarshal(config, &given.StreamSettings)); err != nil {
		return nil, err
	}
	cfg := given
	if ttl := WholeSeconds(cfg.SubjectDeleteMarkerTTL); ttl != cfg.SubjectDeleteMarkerTTL {
		cfg.config = SetField(config, "subject_delete_marker_ttl", ttl)
	}
	if err := c.checkSupported(ctx, inUse(streamFeatures(&cfg.StreamSettings, &cfg.StreamSettings))...); err != nil {
		return nil, err
	}
	switch action {
	case Update:
		return c.putStream(ctx, streamUpdate, &cfg)
	case CreateOrUpdate:
		return c.Unreported().createOrUpdateStream(ctx, cfg) // an update needs no right to look or to create
	}
	info, err := c.putStream(ctx, streamCreate, &cfg)
	if err == c.Err.StreamNameAlreadyInUse && !bytes.Equal(cfg.config, config) {
		return c.putStream(ctx, streamCreate, &given) // as a client that does not round has made it
	}
	return info, err
}

func (c *Client) putStream(ctx context.Context, endpoint string, cfg *streamPut) (*StreamInfo, error) {
	info, err := callRaw[StreamInfo](ctx, c, endpoint+cfg.Name, cfg.config)
	switch {
	case err != nil:
		return nil, Bare(err, c.Err.StreamNameAlreadyInUse, c.Err.StreamNotFound)
	case info.Config.Name == "":
		return nil, c.Err.InvalidJetStreamResponse
	}
	return info, checkKept("stream", cfg.Name, streamFeatures(&cfg.StreamSettings, &info.Config))
}

// An update that reaches a cluster while it sets the stream up gets no answer, and
// takes the creator's with it. So only a stream that has a leader is updated.
func (c *Client) createOrUpdateStream(ctx context.Context, cfg streamPut) (*StreamInfo, error) {
	if ctx == nil {
		return nil, core.ErrInvalidContext
	}
	led, lookErr := c.hasLeader(ctx, cfg.Name, firstLookWait)
	if led {
		if s, err := c.putUntilAnswered(ctx, streamUpdate, &cfg); err != c.Err.StreamNotFound {
			return s, err
		}
	}
	s, createErr := c.putUntilAnswered(ctx, streamCreate, &cfg)
	switch refused := c.Err.IsAnswer(createErr) || errors.Is(createErr, core.ErrPermissionViolation); {
	case createErr == c.Err.StreamNameAlreadyInUse:
		c.awaitLeader(ctx, cfg.Name)
	case !refused, led, lookErr == c.Err.StreamNotFound:
		return s, createErr
	}
	// It exists, or the look did not say, and a create can be refused where an update is not.
	s, err := c.putUntilAnswered(ctx, streamUpdate, &cfg)
	if err == c.Err.StreamNotFound && createErr != c.Err.StreamNameAlreadyInUse {
		return nil, createErr
	}
	return s, err
}

// putUntilAnswered repeats a request, since an older cluster answers only one of
// those that cross with different configs. The last try gets all the time left.
func (c *Client) putUntilAnswered(ctx context.Context, operation string, cfg *streamPut) (*StreamInfo, error) {
	ctx, cancel := c.Bound(ctx)
	defer cancel()
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(c.Timeout)
	}
	for wait := firstPutWait; 2*wait < time.Until(deadline); wait += wait / 2 {
		try, cancel := c.WithReplyTimeout(ctx, wait-rand.N(wait/4))
		s, err := c.putStream(try, operation, cfg)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return s, err
		}
	}
	return c.putStream(ctx, operation, cfg)
}

func (c *Client) hasLeader(ctx context.Context, name string, wait time.Duration) (bool, error) {
	ctx, cancel := c.BoundToHalf(ctx)
	defer cancel()
	ctx, cancel = c.WithReplyTimeout(ctx, wait)
	defer cancel()
	info, err := c.StreamInfo(ctx, name, InfoRequest{})
	return err == nil && (info.Cluster == nil || info.Cluster.Leader != ""), err
}

// awaitLeader gives up in time for the request that follows, or if it may not ask.
func (c *Client) awaitLeader(ctx context.Context, name string) {
	ctx, cancel := c.BoundToHalf(ctx)
	defer cancel()
	for wait := firstLookWait; ; {
		led, err := c.hasLeader(ctx, name, wait)
		if errors.Is(err, context.DeadlineExceeded) {
			wait *= 2
		} else if err != nil && err != c.Err.StreamNotFound && !core.Retryable(err) {
			return
		}
		if led || c.Sleep(ctx, firstLookWait/10) != nil {
			return
		}
	}
}

// AllowForNewStream repeats a request for a moment while a cluster does not find its stream. The
// meta leader can learn of a new stream after the stream's leader has confirmed its creation.
func (c *Client) AllowForNewStream(ctx context.Context, clustered bool, request func() error) error {
	const attempts = 4
	for failures := 1; ; failures++ {
		err := request()
		mayBeEarly := clustered && errors.Is(err, c.Err.StreamNotFound)
		if !mayBeEarly || failures == attempts || backoff.Wait(ctx, failures) != nil {
			return err
		}
	}
}
