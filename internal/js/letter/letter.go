// Package letter has the stored format of dead letters, and sends them back.
package letter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/js/publish"
	"github.com/hawser/hawser/internal/wire"
)

// The headers of a letter, which package jetstream documents.
const (
	prefix     = "Hawser-Letter-"
	Stream     = prefix + "Stream"
	Consumer   = prefix + "Consumer"
	Subject    = prefix + "Subject"
	Sequence   = prefix + "Sequence"
	Time       = prefix + "Time"
	MsgID      = prefix + "Msg-Id"
	Deliveries = prefix + "Deliveries"
	Error      = prefix + "Error"
)

// maxError bounds the text of an error, in bytes.
const maxError = 1 << 10

// New returns the letter for a delivery that has failed.
func New(subject string, m *core.Msg, cause error) publish.Message {
	at, _ := api.ParseAck(m.Reply)
	text := cause.Error()
	l := publish.New(subject, userHeader(m.Header), m.Data)
	// The time tells the messages of a stream from those of an earlier one of its name.
	l.Set(api.HeaderMsgID, fmt.Sprintf("%s.%s.%d.%d", at.Stream, at.Consumer, at.StreamSeq, at.UnixNano))
	l.Set(Stream, at.Stream)
	l.Set(Consumer, at.Consumer)
	l.Set(Subject, m.Subject)
	l.Set(Sequence, strconv.FormatUint(at.StreamSeq, 10))
	l.Set(Time, time.Unix(0, int64(at.UnixNano)).UTC().Format(time.RFC3339Nano))
	l.Set(MsgID, m.Header.Get(api.HeaderMsgID))
	l.Set(Deliveries, strconv.FormatUint(at.Deliveries, 10))
	l.Set(Error, strings.ToValidUTF8(text[:min(len(text), maxError)], ""))
	return l
}

// userHeader leaves out what a stream would obey or refuse, and what cannot be sent.
func userHeader(from core.Header) core.Header {
	h := core.Header{}
	for key, values := range from {
		_, valid := wire.AppendHeader(nil, core.Header{key: nil})
		if valid && !strings.HasPrefix(strings.ToLower(key), "nats-") && !strings.HasPrefix(key, prefix) {
			h[key] = values
		}
	}
	return h
}

// Redrive is jetstream.Redrive.
func Redrive(ctx context.Context, js *api.Client, name, filter string) (sent int, _ error) {
	stream := js.NewStream(name, new(api.StreamInfo))
	info, err := stream.Info(ctx, api.InfoRequest{})
	if err != nil {
		return 0, err
	}
	if info.Config.DenyDelete {
		return 0, js.Err.Option(fmt.Sprintf("stream %q denies deletes, so its letters would be sent again and again", name))
	}
	// Messages that fail again get new letters, behind this end.
	bounded, cancel := js.Bound(ctx)
	defer cancel()
	state, err := (&ordered.API{Client: js, StreamName: name}).Stream(bounded)
	for next := max(state.First, 1); err == nil && next <= state.Last; {
		var l *api.StoredMsg
		if l, err = stream.GetFromLeader(ctx, api.GetRequest{Sequence: next, NextFor: filter}); err != nil || l.Sequence > state.Last {
			break
		}
		if next = l.Sequence + 1; l.Header.Get(Subject) == "" {
			continue
		}
		fresh, err := sendBack(ctx, stream, l)
		if fresh {
			sent++
		}
		if err != nil {
			return sent, fmt.Errorf("nats: letter %d of stream %q: %w", l.Sequence, name, err)
		}
	}
	if err == js.Err.MsgNotFound {
		err = nil
	}
	return sent, err
}

// sendBack reports whether the message is new to its stream. It is not if another call was first.
func sendBack(ctx context.Context, stream *api.Stream, l *api.StoredMsg) (fresh bool, _ error) {
	js := stream.Client
	m := publish.New(l.Header.Get(Subject), userHeader(l.Header), l.Data)
	m.Set(api.HeaderMsgID, "redrive."+cmp.Or(l.Header.Get(api.HeaderMsgID), fmt.Sprint(stream.Name, ".", l.Sequence)))
	ack, err := publish.Sync(ctx, js, m)
	for failures := 1; js.Err.HasCode(err, api.CodeDuplicateInProcess) && failures < 6 && backoff.Wait(ctx, failures) == nil; failures++ {
		ack, err = publish.Sync(ctx, js, m)
	}
	if err != nil {
		return false, err
	}
	if err = stream.DeleteMsg(ctx, l.Sequence, false); err != nil {
		if _, missing := stream.GetFromLeader(ctx, api.GetRequest{Sequence: l.Sequence}); errors.Is(missing, js.Err.MsgNotFound) {
			err = nil
		}
	}
	return !ack.Duplicate, err
}
