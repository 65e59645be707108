package jetstream_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

func TestGetMsg(t *testing.T) {
	for name, direct := range map[string]bool{"from the leader": false, "direct": true} {
		t.Run(name, func(t *testing.T) {
			plain, _ := start(t)
			var asked string
			js := must(jetstream.New(plain.Conn(), jetstream.WithClientTrace(&jetstream.ClientTrace{
				RequestSent: func(subj string, _ []byte) { asked = subj },
			})))
			ctx, cfg := t.Context(), orders()
			cfg.AllowDirect = direct
			s := filledOrders(t, js, cfg, "a", "b", "a")

			first := must(s.GetMsg(ctx, 1))
			require.Equal(t, direct, strings.Contains(asked, ".DIRECT.GET."))
			require.Equal(t, "orders.a", first.Subject)
			require.Equal(t, "a", string(first.Data))
			require.WithinDuration(t, must(s.Info(ctx)).State.FirstTime, first.Time, 0)
			require.EqualValues(t, 3, must(s.GetMsg(ctx, 2, jetstream.WithGetMsgSubject("orders.a"))).Sequence)
			require.EqualValues(t, 2, must(s.GetLastMsgForSubject(ctx, "orders.b")).Sequence)
			require.EqualValues(t, 3, must(s.GetLastMsgForSubject(ctx, "orders.*")).Sequence)

			require.Same(t, jetstream.ErrMsgNotFound, errorOf(s.GetMsg(ctx, 9)))
			require.Same(t, jetstream.ErrMsgNotFound, errorOf(s.GetLastMsgForSubject(ctx, "orders.z")))
			require.ErrorIs(t, errorOf(s.GetMsg(ctx, 0)), jetstream.ErrBadRequest)

			// Stored headers pass neither for a refusal nor for the server's own.
			must(js.PublishMsg(ctx, &hawser.Msg{Subject: "orders.odd", Header: hawser.Header{
				"Status": {"404"}, jetstream.SequenceHeader: {"77"}, jetstream.SubjectHeader: {"other"}, jetstream.TimeStampHeaer: {"noon"},
			}}))
			odd := must(s.GetMsg(ctx, 4))
			require.EqualValues(t, 4, odd.Sequence)
			require.Equal(t, "orders.odd", odd.Subject)
			require.Equal(t, "404", odd.Header.Get("Status"))
			require.False(t, odd.Time.Before(first.Time.Truncate(time.Second)))
		})
	}
}

func TestPurge(t *testing.T) {
	type opts = []jetstream.StreamPurgeOpt
	for name, test := range map[string]struct {
		opts opts
		left []uint64
	}{
		"all":              {nil, nil},
		"subject":          {opts{jetstream.WithPurgeSubject("orders.a")}, []uint64{2, 4}},
		"sequence":         {opts{jetstream.WithPurgeSequence(3)}, []uint64{3, 4}},
		"first sequence":   {opts{jetstream.WithPurgeSequence(1)}, []uint64{1, 2, 3, 4}},
		"keep":             {opts{jetstream.WithPurgeKeep(1)}, []uint64{4}},
		"keep and subject": {opts{jetstream.WithPurgeKeep(1), jetstream.WithPurgeSubject("orders.a")}, []uint64{2, 3, 4}},
	} {
		js, _ := start(t)
		s := filledOrders(t, js, orders(), "a", "b", "a", "b")
		require.NoError(t, s.Purge(t.Context(), test.opts...), name)
		var left []uint64
		for seq := uint64(1); seq <= 4; seq++ {
			if errorOf(s.GetMsg(t.Context(), seq)) != jetstream.ErrMsgNotFound {
				left = append(left, seq)
			}
		}
		require.Equal(t, test.left, left, name)
	}
}

func TestPurgeOfNothingIsStillRefused(t *testing.T) {
	js, _ := start(t)
	ctx, cfg, nothing := t.Context(), orders(), jetstream.WithPurgeSequence(1)
	cfg.DenyPurge = true
	s := filledOrders(t, js, cfg, "a")
	require.ErrorAs(t, s.Purge(ctx, nothing), new(*jetstream.APIError))
	require.NoError(t, js.DeleteStream(ctx, "ORDERS"))
	require.ErrorIs(t, s.Purge(ctx, nothing), jetstream.ErrStreamNotFound)
}

func TestDeleteMsg(t *testing.T) {
	js, _ := start(t)
	ctx := t.Context()
	s := filledOrders(t, js, orders(), "a", "b", "c")
	require.NoError(t, s.DeleteMsg(ctx, 1))
	require.NoError(t, s.SecureDeleteMsg(ctx, 3))
	require.EqualValues(t, 1, must(s.Info(ctx)).State.Msgs)
	require.Equal(t, "b", string(must(s.GetMsg(ctx, 2)).Data))

	err := s.DeleteMsg(ctx, 1)
	require.ErrorIs(t, err, jetstream.ErrMsgDeleteUnsuccessful)
	require.ErrorAs(t, err, new(*jetstream.APIError))
}
