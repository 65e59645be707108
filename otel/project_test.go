package otel_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func TestEachMessageOfAProjectionContinuesItsTrace(t *testing.T) {
	const count = 20
	spans, tracing := recordedTracing()
	ctx, js, _ := withStream(t, tracing)
	for range count {
		must(js.Publish(ctx, "s.a", nil))
	}
	sent := spans.Ended()
	require.Len(t, sent, count)

	type call struct {
		span trace.SpanContext
		last uint64
	}
	var calls testkit.Log[call]
	f := must(jetstream.Project(ctx, js, "S", func(ctx context.Context, _ []*hawser.Msg, _, to jetstream.Checkpoint) error {
		calls.Add(call{trace.SpanContextFromContext(ctx), to.Sequence})
		if len(calls.All()) == 1 {
			return errors.New("no database")
		}
		return nil
	}))
	require.NoError(t, f.CatchUp(ctx))
	f.Stop()

	var succeeded, failed []trace.SpanID
	parents := map[trace.SpanID]trace.SpanID{}
	for _, span := range spans.Ended()[count:] {
		require.Equal(t, "process S", span.Name())
		parents[span.SpanContext().SpanID()] = span.Parent().SpanID()
		if span.Status().Code == codes.Error {
			failed = append(failed, span.SpanContext().SpanID())
		} else {
			succeeded = append(succeeded, span.Parent().SpanID())
		}
	}
	require.Len(t, succeeded, count)
	for i, span := range sent {
		require.Equal(t, span.SpanContext().SpanID(), succeeded[i])
	}
	require.Equal(t, []trace.SpanID{calls.All()[0].span.SpanID()}, failed)
	for _, c := range calls.All() {
		require.Equal(t, sent[c.last-1].SpanContext().SpanID(), parents[c.span.SpanID()], "apply runs in the span of its last message")
	}
}
