package main

import (
	"context"
	"time"

	"github.com/hawser/hawser/jetstream"
)

// setUp can be run again, as before each deploy.
func (s *shop) setUp(ctx context.Context) error {
	for _, stream := range []jetstream.StreamConfig{
		{
			Name: "ORDERS", Subjects: []string{"orders.*"},
			Duplicates:       time.Hour, // above the longest outage of the relay
			SubjectTransform: &jetstream.SubjectTransformConfig{Source: "orders.*", Destination: "orders.{{partition(4,1)}}.{{wildcard(1)}}"},
		},
		{Name: "TIMERS", Subjects: []string{"timers.*", "due"}, Retention: jetstream.WorkQueuePolicy, AllowMsgSchedules: true},
		{Name: "FAILED", Subjects: []string{"failed.*"}},
	} {
		stream.Replicas = *replicas
		if _, err := s.js.CreateOrUpdateStream(ctx, stream); err != nil {
			return err
		}
	}
	for _, bucket := range []string{"leases", "flags", "stock"} {
		if _, err := s.js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: bucket, Replicas: *replicas}); err != nil {
			return err
		}
	}
	_, err := s.js.CreateOrUpdateConsumer(ctx, "TIMERS", jetstream.ConsumerConfig{Durable: "expiry", FilterSubject: "due", AckWait: *leaseTTL})
	if err != nil {
		return err
	}
	return s.createTables(ctx)
}
