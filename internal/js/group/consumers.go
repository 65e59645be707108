package group

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/js/api"
)

// The metadata of a partition's consumer. The consumers are all that defines a group, so
// whoever creates the first has decided, and the definition lasts as long as their positions do.
const (
	metaPartitions = "hawser.group.partitions"
	metaBucket     = "hawser.group.bucket"
)

type consumerConfig struct {
	Durable       string            `json:"durable_name"`
	DeliverPolicy string            `json:"deliver_policy"`
	StartSequence uint64            `json:"opt_start_seq,omitempty"`
	AckPolicy     string            `json:"ack_policy"`
	Filter        string            `json:"filter_subject,omitempty"`
	Metadata      map[string]string `json:"metadata"`
	adjustable
}

// adjustable is what follows the member that has joined last.
type adjustable struct {
	AckWait       time.Duration `json:"ack_wait"`
	MaxAckPending int           `json:"max_ack_pending"`
}

func (cfg *Config) consumerName(part int) string { return cfg.Name + "-" + strconv.Itoa(part) }

func (cfg *Config) consumerOf(part int) consumerConfig {
	c := consumerConfig{
		Durable: cfg.consumerName(part), DeliverPolicy: "all", AckPolicy: "explicit",
		Metadata: map[string]string{
			metaPartitions: fmt.Sprintf("%d:%x", len(cfg.Partitions), sha256.Sum256([]byte(strings.Join(cfg.Partitions, " ")))),
			metaBucket:     cfg.Bucket,
		},
		// What a dead owner had is then due again by the time that its lease has run out.
		adjustable: adjustable{AckWait: cfg.TTL / 2, MaxAckPending: cfg.MaxAckPending},
	}
	if filter := cfg.Partitions[part]; filter != ">" {
		c.Filter = filter
	}
	if cfg.StartSequence > 0 {
		c.DeliverPolicy, c.StartSequence = "by_start_sequence", cfg.StartSequence
	}
	return c
}

// declare creates the consumer of a partition, or checks the one that exists.
func (cfg *Config) declare(ctx context.Context, js *api.Client, part int) (*api.ConsumerInfo, error) {
	want := cfg.consumerOf(part)
	info, err := js.ConsumerInfo(ctx, cfg.Stream, want.Durable)
	if js.Err.IsConsumerGone(err) {
		info, err = api.SendConsumer(ctx, js, cfg.Stream, want.Durable, want.Filter, api.Create, want)
		if js.Err.IsConsumerTaken(err) {
			info, err = js.ConsumerInfo(ctx, cfg.Stream, want.Durable)
		}
	}
	if err != nil {
		return nil, cfg.describe(fmt.Errorf("declaring consumer %q: %w", want.Durable, err))
	}
	if err := cfg.check(js.Err, info, part); err != nil {
		return nil, err
	}
	var has struct{ Config adjustable }
	var raw struct{ Config map[string]json.RawMessage }
	if err := cmp.Or(json.Unmarshal(info.JSON, &has), json.Unmarshal(info.JSON, &raw)); err != nil || has.Config == want.adjustable {
		return info, err
	}
	changes, _ := json.Marshal(want.adjustable) // two numbers
	_ = json.Unmarshal(changes, &raw.Config)
	return api.SendConsumer(ctx, js, cfg.Stream, want.Durable, want.Filter, api.Update, raw.Config)
}

// check refuses a consumer that is not this group's, as cfg describes that.
func (cfg *Config) check(errs *api.Errors, info *api.ConsumerInfo, part int) error {
	want, has := cfg.consumerOf(part), &info.Config
	count, _, _ := strings.Cut(has.Metadata[metaPartitions], ":")
	var fault string
	switch {
	case count == "":
		fault = "belongs to no group; choose another Name"
	case has.Metadata[metaPartitions] != want.Metadata[metaPartitions]:
		fault = fmt.Sprintf("belongs to a group with other partitions, %s of them; see docs/groups.md on how to change those", count)
	case has.Metadata[metaBucket] != cfg.Bucket:
		fault = fmt.Sprintf("belongs to a group whose leases are in bucket %q", has.Metadata[metaBucket])
	case has.FilterSubject != want.Filter:
		fault = fmt.Sprintf("has been given the filter %q in place of its partition", has.FilterSubject)
	case has.MaxDeliver > 0 || len(has.BackOff) > 0:
		fault = "has been given MaxDeliver or BackOff, with which it cannot keep the order"
	default:
		return nil
	}
	return errs.Option(fmt.Sprintf("consumer %q of stream %q %s", want.Durable, cfg.Stream, fault))
}
