package work

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/js/publish"
	"github.com/hawser/hawser/internal/wire"
)

// The headers of a letter, which package jetstream documents.
const (
	prefix           = "Hawser-Letter-"
	HeaderStream     = prefix + "Stream"
	HeaderConsumer   = prefix + "Consumer"
	HeaderSubject    = prefix + "Subject"
	HeaderSequence   = prefix + "Sequence"
	HeaderTime       = prefix + "Time"
	HeaderMsgID      = prefix + "Msg-Id"
	HeaderDeliveries = prefix + "Deliveries"
	HeaderError      = prefix + "Error"
	HeaderOthers     = prefix + "Headers"
)

// maxError bounds the text of an error, in bytes.
const maxError = 1 << 10

// newLetter returns the letter for a job that has failed.
func newLetter(subject string, j *job, cause error) publish.Message {
	plain, others := core.Header{}, url.Values{}
	for key, values := range j.msg.Header {
		switch {
		case isPlain(key):
			plain[key] = values
		case key != api.HeaderMsgID:
			others[key] = values
		}
	}
	at := j.at
	l := publish.New(subject, plain, j.msg.Data)
	// The time sets the messages of a stream apart from those of an earlier one of its name.
	l.Set(api.HeaderMsgID, fmt.Sprintf("%s.%s.%d.%d", at.Stream, at.Consumer, at.StreamSeq, at.UnixNano))
	l.Set(HeaderStream, at.Stream)
	l.Set(HeaderConsumer, at.Consumer)
	l.Set(HeaderSubject, j.msg.Subject)
	l.Set(HeaderSequence, strconv.FormatUint(at.StreamSeq, 10))
	l.Set(HeaderTime, time.Unix(0, int64(at.UnixNano)).UTC().Format(time.RFC3339Nano))
	l.Set(HeaderMsgID, j.msg.Header.Get(api.HeaderMsgID))
	l.Set(HeaderDeliveries, strconv.FormatUint(j.attempts(), 10))
	l.Set(HeaderError, textOf(cause))
	// Servers search a header block for their names, and some stop at a match inside a value.
	l.Set(HeaderOthers, strings.ReplaceAll(others.Encode(), "-", "%2D"))
	return l
}

func textOf(err error) string {
	text := err.Error()
	return strings.ToValidUTF8(text[:min(len(text), maxError)], "")
}

// isPlain reports whether a letter can have a header as it is. A stream would obey or refuse the others.
func isPlain(key string) bool {
	_, valid := wire.AppendHeader(nil, core.Header{key: nil})
	return valid && !strings.HasPrefix(strings.ToLower(key), "nats-") && !strings.HasPrefix(key, prefix)
}

// Letter is jetstream.Letter.
type Letter struct {
	Msg    core.Msg // as it was delivered, with a reply subject that describes its origin
	Origin api.Ack
	Error  string
	Stored api.StoredMsg
}

// parseLetter returns nil for a message that is no letter. It leaves out what is malformed.
func parseLetter(stored api.StoredMsg) *Letter {
	h := stored.Header
	if h.Get(HeaderSubject) == "" {
		return nil
	}
	l := &Letter{Error: h.Get(HeaderError), Stored: stored, Origin: api.Ack{Stream: h.Get(HeaderStream), Consumer: h.Get(HeaderConsumer)}}
	l.Origin.StreamSeq, _ = strconv.ParseUint(h.Get(HeaderSequence), 10, 64)
	l.Origin.Deliveries, _ = strconv.ParseUint(h.Get(HeaderDeliveries), 10, 64)
	if at, err := time.Parse(time.RFC3339Nano, h.Get(HeaderTime)); err == nil {
		l.Origin.UnixNano = uint64(max(at.UnixNano(), 0))
	}
	header := maps.Clone(h)
	maps.DeleteFunc(header, func(key string, _ []string) bool { return !isPlain(key) })
	others, _ := url.ParseQuery(h.Get(HeaderOthers))
	maps.Copy(header, others)
	if id := h.Get(HeaderMsgID); id != "" {
		header[api.HeaderMsgID] = []string{id}
	}
	if len(header) == 0 {
		header = nil
	}
	l.Msg = core.Msg{Subject: h.Get(HeaderSubject), Reply: l.Origin.Subject(), Header: header, Data: stored.Data}
	return l
}

// Letters is jetstream.Letters. It ends with the last letter that there was at its start.
func Letters(ctx context.Context, stream *api.Stream, filter string) iter.Seq2[*Letter, error] {
	js := stream.Client
	return func(yield func(*Letter, error) bool) {
		bounded, cancel := js.Bound(ctx)
		defer cancel()
		state, err := (&ordered.API{Client: js, StreamName: stream.Name}).Stream(bounded)
		for next := max(state.First, 1); err == nil && next <= state.Last; {
			var stored api.StoredMsg
			stored, err = stream.GetFromLeader(ctx, api.GetRequest{Sequence: next, NextFor: filter})
			if err == core.ErrBadHeaderMsg {
				err = nil // no worker has written it
			}
			if err != nil || stored.Sequence > state.Last {
				break
			}
			next = stored.Sequence + 1
			if l := parseLetter(stored); l != nil && !yield(l, nil) {
				return
			}
		}
		if err != nil && !errors.Is(err, js.Err.MsgNotFound) {
			yield(nil, api.Bare(err, js.Err.StreamNotFound))
		}
	}
}
