package hawser

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/jsapi"
	"github.com/hawser/hawser/internal/ordered"
)

// streamAPI makes the JetStream API calls of an ordered subscription.
type streamAPI struct {
	nc     *Conn
	prefix string
}

var errNoJetStream = &jsapi.Error{Code: 503, ErrCode: jsapi.CodeJetStreamNotEnabled, Description: "jetstream not enabled"}

func callAPI[Reply, Request any](ctx context.Context, api streamAPI, subject string, request Request) (*Reply, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	reply, err := api.nc.request(&Msg{Subject: api.prefix + subject, Data: body}, byLibrary, patience{ctx: ctx})
	switch err {
	case nil:
		return jsapi.Decode[Reply](reply.Data)
	case ErrNoResponders:
		return nil, errNoJetStream
	case ErrDisconnected:
		return nil, errLinkLost
	}
	return nil, err
}

// streamOf finds the one stream that stores the subjects.
func (api streamAPI) streamOf(ctx context.Context, subjects []string) (string, error) {
	type names struct{ Streams []string }
	var stream string
	for _, subject := range subjects {
		found, err := callAPI[names](ctx, api, "STREAM.NAMES", map[string]string{"subject": subject})
		if err == nil && len(found.Streams) == 0 {
			err = &jsapi.Error{Code: 404, ErrCode: jsapi.CodeStreamNotFound, Description: "stream not found"}
		}
		if err != nil {
			return "", fmt.Errorf("nats: finding the stream for %q: %w", subject, err)
		}
		for _, name := range found.Streams {
			if stream != "" && name != stream {
				return "", fmt.Errorf("%w: the subjects lie in streams %q and %q; set Stream", ErrInvalidArg, stream, name)
			}
			stream = name
		}
	}
	return stream, nil
}

func (api streamAPI) streamState(ctx context.Context, stream string) (ordered.Stream, error) {
	type info struct {
		Created time.Time
		Config  struct{ Retention string }
		State   struct {
			First uint64 `json:"first_seq"`
			Last  uint64 `json:"last_seq"`
		}
	}
	reply, err := callAPI[info](ctx, api, "STREAM.INFO."+stream, struct{}{})
	denial, _ := errors.AsType[*ServerError](err)
	switch {
	case denial != nil && denial.kind.denies == deniesPublish:
		return ordered.Stream{}, fmt.Errorf("nats: %w: %w", ordered.ErrStreamHidden, err)
	case err != nil:
		return ordered.Stream{}, err
	case reply.Config.Retention == "workqueue":
		return ordered.Stream{}, errors.New("a work-queue stream cannot be read in order, since its messages must be acknowledged")
	}
	return ordered.Stream{Created: reply.Created, First: reply.State.First, Last: reply.State.Last}, nil
}

// pushConfig is the consumer under an ordered subscription. It leaves
// inactive_threshold out, so that a stream's limit on it cannot refuse it.
type pushConfig struct {
	Name           string        `json:"name"`
	DeliverSubject string        `json:"deliver_subject"`
	DeliverPolicy  string        `json:"deliver_policy"`
	StartSeq       uint64        `json:"opt_start_seq,omitempty"`
	StartTime      *time.Time    `json:"opt_start_time,omitempty"`
	FilterSubject  string        `json:"filter_subject,omitempty"`
	FilterSubjects []string      `json:"filter_subjects,omitempty"`
	HeadersOnly    bool          `json:"headers_only,omitempty"`
	Heartbeat      time.Duration `json:"idle_heartbeat"`
	AckPolicy      string        `json:"ack_policy"`
	MaxDeliver     int           `json:"max_deliver"`
	MaxAckPending  int           `json:"max_ack_pending"` // -1, or a stream's limit would be inherited and refused
	FlowControl    bool          `json:"flow_control"`
	MemoryStorage  bool          `json:"mem_storage"`
	Replicas       int           `json:"num_replicas"`
}

var deliverPolicies = map[ordered.Policy]string{
	ordered.FromFirst: "all", ordered.FromNew: "new", ordered.FromLast: "last", ordered.FromLastPerSubject: "last_per_subject",
	ordered.FromSequence: "by_start_sequence", ordered.FromTime: "by_start_time",
}

func (api streamAPI) createConsumer(ctx context.Context, cfg *OrderedConfig, name, inbox string, at ordered.Position) (ordered.Consumer, error) {
	config := pushConfig{
		Name: name, DeliverSubject: inbox, DeliverPolicy: deliverPolicies[at.Policy], StartSeq: at.Sequence, StartTime: at.StartTime(),
		HeadersOnly: cfg.HeadersOnly, Heartbeat: cfg.Heartbeat,
		AckPolicy: "none", MaxDeliver: 1, MaxAckPending: -1, FlowControl: true, MemoryStorage: true, Replicas: 1,
	}
	config.FilterSubject, config.FilterSubjects = at.Filters(cfg.Subjects)
	subject := "CONSUMER.CREATE." + cfg.Stream + "." + name
	if len(cfg.Subjects) == 1 {
		subject += "." + config.FilterSubject
	}

	type request struct {
		Stream string     `json:"stream_name"`
		Config pushConfig `json:"config"`
	}
	type info struct {
		Pending   uint64 `json:"num_pending"`
		Delivered struct {
			Consumer uint64 `json:"consumer_seq"`
			Stream   uint64 `json:"stream_seq"`
		}
	}
	reply, err := callAPI[info](ctx, api, subject, request{cfg.Stream, config})
	if err != nil {
		return ordered.Consumer{}, err
	}
	return ordered.Consumer{StreamSeq: reply.Delivered.Stream, Delivered: reply.Delivered.Consumer, Pending: reply.Pending}, nil
}

// deleteConsumer queues the request and returns. Only a refusal is worth
// telling: whatever else goes wrong, the server removes a consumer that has
// been inactive for long enough.
func (nc *Conn) deleteConsumer(prefix, stream, name string, refused func(error)) {
	answered := make(chan struct{})
	c := &call{origin: asChore, done: func(_ *Msg, err error) {
		close(answered)
		if errors.Is(err, ErrPermissionViolation) {
			refused(fmt.Errorf("nats: deleting an ordered consumer: %w", err))
		}
	}}
	if nc.send(c, &Msg{Subject: prefix + "CONSUMER.DELETE." + stream + "." + name}, nil, patience{}) != nil {
		return
	}
	go func() {
		nc.awaitUpTo(apiTimeout, answered, nil)
		nc.cancel(c)
	}()
}
