package hawser

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/wait"
)

// streamAPI makes the JetStream API calls of an ordered subscription.
type streamAPI struct {
	nc     *Conn
	prefix string
}

var errNoJetStream = &api.Error{Code: 503, ErrCode: api.CodeJetStreamNotEnabled, Description: "jetstream not enabled"}

func (sa streamAPI) request(ctx context.Context, endpoint string, body []byte) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	reply, err := sa.nc.request(&Msg{Subject: sa.prefix + endpoint, Data: body}, byLibrary, wait.Limit{Ctx: ctx})
	switch err {
	case nil:
		return reply.Data, nil
	case ErrNoResponders:
		return nil, errNoJetStream
	case ErrDisconnected:
		return nil, errLinkLost
	}
	return nil, err
}

func deniesPublishing(err error) bool {
	denial, ok := errors.AsType[*ServerError](err)
	return ok && denial.kind.denies == deniesPublish
}

// streamOf finds the one stream that stores the subjects.
func (sa streamAPI) streamOf(ctx context.Context, subjects []string) (string, error) {
	type names struct{ Streams []string }
	var stream string
	for _, subject := range subjects {
		found, err := api.Call[names](ctx, sa.request, "STREAM.NAMES", map[string]string{"subject": subject})
		if err == nil && len(found.Streams) == 0 {
			err = &api.Error{Code: 404, ErrCode: api.CodeStreamNotFound, Description: "stream not found"}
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

// pushConfig is the consumer under an ordered subscription. It leaves
// num_replicas out: the server then makes one replica, except on an interest
// stream, which demands as many as it has itself.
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
	Inactive       time.Duration `json:"inactive_threshold,omitempty"`
	AckPolicy      string        `json:"ack_policy"`
	MaxDeliver     int           `json:"max_deliver"`
	MaxAckPending  int           `json:"max_ack_pending"` // -1, or a stream's limit would be inherited and refused
	FlowControl    bool          `json:"flow_control"`
	MemoryStorage  bool          `json:"mem_storage"`
}

// serverInactive is how long a server keeps a consumer without a subscriber, by default.
const serverInactive = 5 * time.Second

var deliverPolicies = map[ordered.Policy]string{
	ordered.FromFirst: "all", ordered.FromNew: "new", ordered.FromLast: "last", ordered.FromLastPerSubject: "last_per_subject",
	ordered.FromSequence: "by_start_sequence", ordered.FromTime: "by_start_time",
}

func (sa streamAPI) createConsumer(ctx context.Context, cfg *OrderedConfig, name, inbox string, at ordered.Spec) (ordered.Consumer, error) {
	config := pushConfig{
		Name: name, DeliverSubject: inbox, DeliverPolicy: deliverPolicies[at.Policy], StartSeq: at.Sequence, StartTime: at.StartTime(),
		HeadersOnly: cfg.HeadersOnly, Heartbeat: at.Heartbeat,
		AckPolicy: "none", MaxDeliver: 1, MaxAckPending: -1, FlowControl: true, MemoryStorage: true,
	}
	// The inbox is subscribed to two round trips later, which a slow link draws out.
	if s := at.Stream; s != nil && !s.LimitsInactivity && 10*s.Latency > serverInactive {
		config.Inactive = 10 * s.Latency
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
			Stream uint64 `json:"stream_seq"`
		}
		Cluster struct{ Leader string }
	}
	reply, err := api.Call[info](ctx, sa.request, subject, request{cfg.Stream, config})
	if err != nil {
		return ordered.Consumer{}, err
	}
	return ordered.Consumer{StreamSeq: reply.Delivered.Stream, Pending: reply.Pending, Server: reply.Cluster.Leader}, nil
}

// deleteAttempts, at apiTimeout each, outlast an election or a short outage.
const deleteAttempts = 6

// deleteConsumer queues the request and returns. It is repeated until the
// consumer is known to be gone. If unconfirmed says that its creation was never
// answered, "not found" may only mean that the delete was first.
//
// Only a denial is worth telling: whatever else goes wrong, the server removes a
// consumer that has been inactive for long enough.
func (nc *Conn) deleteConsumer(prefix, stream, name string, unconfirmed bool, denied func(error)) {
	request := &Msg{Subject: prefix + "CONSUMER.DELETE." + stream + "." + name}
	answers := make(chan outcome, 1)
	c := &call{origin: asChore, done: func(reply *Msg, err error) {
		if errors.Is(err, ErrPermissionViolation) {
			denied(fmt.Errorf("nats: deleting an ordered consumer: %w", err))
		}
		answers <- outcome{reply, err}
	}}
	if nc.send(c, request, nil, wait.Limit{}) != nil {
		return
	}
	go func() {
		for attempt := 1; ; attempt++ {
			timer := nc.timers.Start(apiTimeout)
			reply, err := nc.awaitReply(c, answers, wait.Limit{Expired: timer.C})
			nc.timers.Stop(timer)
			if err == nil {
				_, err = api.Decode[struct{}](reply.Data)
			}
			refusal, _ := errors.AsType[*api.Error](err)
			early := unconfirmed && refusal != nil && refusal.ErrCode == api.CodeConsumerNotFound
			if !early && !Retryable(err) || attempt == deleteAttempts ||
				backoff.Wait(nc.life, attempt) != nil || nc.send(c, request, nil, wait.Limit{}) != nil {
				return
			}
		}
	}()
}
