package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
)

// ConsumerSettings is the view of a consumer's configuration.
type ConsumerSettings struct {
	Name              string
	Durable           string          `json:"durable_name"`
	DeliverPolicy     string          `json:"deliver_policy"`
	ReplayPolicy      string          `json:"replay_policy"`
	AckPolicy         string          `json:"ack_policy"`
	AckWait           time.Duration   `json:"ack_wait"`
	HeadersOnly       bool            `json:"headers_only"`
	MaxDeliver        int             `json:"max_deliver"`
	MaxAckPending     int             `json:"max_ack_pending"`
	BackOff           []time.Duration `json:"backoff"`
	FilterSubject     string          `json:"filter_subject"`
	FilterSubjects    []string        `json:"filter_subjects"`
	InactiveThreshold time.Duration   `json:"inactive_threshold"`
	Metadata          map[string]string

	MaxWaiting         int           `json:"max_waiting"`
	MaxRequestBatch    int           `json:"max_batch"`
	MaxRequestExpires  time.Duration `json:"max_expires"`
	MaxRequestMaxBytes int           `json:"max_bytes"`
	PauseUntil         *time.Time    `json:"pause_until"`
	PriorityPolicy     string        `json:"priority_policy"`
	PinnedTTL          time.Duration `json:"priority_timeout"`
	PriorityGroups     []string      `json:"priority_groups"`

	DeliverSubject string        `json:"deliver_subject"`
	DeliverGroup   string        `json:"deliver_group"`
	FlowControl    bool          `json:"flow_control"`
	IdleHeartbeat  time.Duration `json:"idle_heartbeat"`
}

// ConsumerInfo is the view of a report on a consumer.
type ConsumerInfo struct {
	Report
	Stream    string `json:"stream_name"`
	Name      string
	Created   time.Time
	Config    ConsumerSettings
	Delivered struct {
		Consumer   uint64    `json:"consumer_seq"`
		Stream     uint64    `json:"stream_seq"`
		LastActive time.Time `json:"last_active"`
	}
	AckFloor struct {
		Consumer uint64 `json:"consumer_seq"`
	} `json:"ack_floor"`
	NumPending     uint64 `json:"num_pending"`
	NumAckPending  int    `json:"num_ack_pending"`
	Cluster        struct{ Leader string }
	Paused         bool
	PriorityGroups []PriorityGroup `json:"priority_groups"`
	Timestamp      time.Time       `json:"ts"`
}

// PriorityGroup is the view of a priority group's state.
type PriorityGroup struct {
	Pin string `json:"pinned_client_id"`
}

// CanPause reports whether the consumer's server is 2.11 or later, which all note their API level.
func (i *ConsumerInfo) CanPause() bool { return i.Config.Metadata["_nats.level"] != "" }

// PutConsumer creates or updates the consumer that config, in JSON, describes. If
// that has no name, it gets fallback, or with "" one of the server's choice.
func (c *Client) PutConsumer(ctx context.Context, stream, fallback string, action Action, config []byte) (*ConsumerInfo, error) {
	var cfg ConsumerSettings
	if err := cmp.Or(c.Err.checkEncoded(config), json.Unmarshal(config, &cfg)); err != nil {
		return nil, err
	}
	name, filter := cmp.Or(cfg.Name, cfg.Durable, fallback), cfg.FilterSubject
	if len(cfg.FilterSubjects) > 0 && c.Dialect == DialectCurrent {
		filter = ""
	}
	endpoint, err := c.createEndpoint(stream, name, filter, cfg.Durable != "")
	if err != nil {
		return nil, err
	}
	if err := c.checkSupported(ctx, inUse(consumerFeatures(&cfg, &cfg))...); err != nil {
		return nil, err
	}
	info, err := sendConsumer(ctx, c, endpoint, stream, action, json.RawMessage(config))
	if err != nil {
		return nil, err
	}
	return info, checkKept("consumer", info.Name, consumerFeatures(&cfg, &info.Config))
}

// SendConsumer is PutConsumer for a temporary consumer that every server knows.
func SendConsumer[Config any](ctx context.Context, c *Client, stream, name, filter string, action Action, cfg Config) (*ConsumerInfo, error) {
	endpoint, err := c.createEndpoint(stream, name, filter, false)
	if err != nil {
		return nil, err
	}
	return sendConsumer(ctx, c, endpoint, stream, action, cfg)
}

// createEndpoint puts a filter into the subject, where permissions can see it.
func (c *Client) createEndpoint(stream, name, filter string, durable bool) (string, error) {
	switch {
	case name == "":
		return consumerCreate + stream, c.Err.CheckStreamName(stream)
	case durable && c.Dialect == DialectDurable:
		return c.consumerEndpoint(durableCreate, stream, name)
	}
	endpoint, err := c.consumerEndpoint(consumerCreate, stream, name)
	if filter == "" || filter == ">" && c.Dialect != DialectCurrent {
		return endpoint, err
	}
	return endpoint + "." + filter, cmp.Or(err, c.Err.CheckFilter(filter))
}

func sendConsumer[Config any](ctx context.Context, c *Client, endpoint, stream string, action Action, cfg Config) (*ConsumerInfo, error) {
	info, err := Call[ConsumerInfo](ctx, c, endpoint, struct {
		Stream string `json:"stream_name"`
		Config Config `json:"config"`
		Action Action `json:"action,omitempty"`
	}{stream, cfg, action})
	switch {
	case err != nil:
		return nil, Bare(err, c.Err.StreamNotFound)
	case info.Name == "":
		return nil, c.Err.ConsumerCreationResponseEmpty
	}
	return info, nil
}

// ConsumerInfo asks for a report on a consumer.
func (c *Client) ConsumerInfo(ctx context.Context, stream, name string) (*ConsumerInfo, error) {
	endpoint, err := c.consumerEndpoint(consumerInfo, stream, name)
	if err != nil {
		return nil, err
	}
	info, err := callRaw[ConsumerInfo](ctx, c, endpoint, nil)
	switch {
	case err != nil:
		return nil, Bare(err, c.Err.ConsumerNotFound, c.Err.StreamNotFound)
	case info.Name == "":
		return nil, c.Err.InvalidJetStreamResponse
	}
	return info, nil
}

// DeleteConsumer removes a consumer.
func (c *Client) DeleteConsumer(ctx context.Context, stream, name string) error {
	endpoint, err := c.consumerEndpoint(consumerDelete, stream, name)
	if err != nil {
		return err
	}
	return Bare(c.succeeded(callRaw[outcome](ctx, c, endpoint, nil)), c.Err.ConsumerNotFound)
}

// deleteAttempts, at DefaultTimeout each, outlast an election or a short outage.
const deleteAttempts = 6

// DeleteInBackground queues the deletion of a temporary consumer, and may be called
// under a lock. It is repeated until the consumer is known to be gone. If its creation
// is unconfirmed, "not found" may only mean that the delete was first.
//
// Only a denial is worth reporting: whatever else goes wrong, the server removes a
// consumer that has been inactive for long enough. The channel is closed at the end.
func (c *Client) DeleteInBackground(stream, name string, unconfirmed bool, denied func(error)) <-chan struct{} {
	request := core.Msg{Subject: c.Prefix + consumerDelete + stream + "." + name}
	answers, over := make(chan error, 1), make(chan struct{})
	done := func(reply core.Msg, err error) {
		if err == nil {
			_, err = Decode[struct{}](c.Err, reply.Data)
		} else if errors.Is(err, core.ErrPermissionViolation) {
			denied(fmt.Errorf("nats: deleting an ordered consumer: %w", err))
		}
		answers <- err
	}
	call, err := c.Conn.Start(context.Background(), request, core.CallOptions{Origin: core.InBackground}, done)
	forget := c.noteDeletion(stream, over)
	go func() {
		defer close(over)
		defer forget()
		for attempt := 1; err == nil; attempt++ {
			select {
			case err = <-answers:
			case <-time.After(DefaultTimeout):
				err = core.ErrTimeout
				if !call.Cancel() {
					err = <-answers
				}
			}
			early := unconfirmed && c.Err.HasCode(err, codeConsumerNotFound)
			if !early && !core.Retryable(err) || attempt == deleteAttempts || backoff.Wait(c.Conn.Context(), attempt) != nil {
				return
			}
			call, err = c.Conn.Start(context.Background(), request, core.CallOptions{Origin: core.InBackground}, done)
		}
	}()
	return over
}
