package hawser

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/js/api"
)

func (js *jsContext) AddStream(cfg *StreamConfig, opts ...JSOpt) (*StreamInfo, error) {
	return js.putStream(api.Create, cfg, opts)
}

func (js *jsContext) UpdateStream(cfg *StreamConfig, opts ...JSOpt) (*StreamInfo, error) {
	return js.putStream(api.Update, cfg, opts)
}

func (js *jsContext) putStream(action api.Action, cfg *StreamConfig, opts []JSOpt) (_ *StreamInfo, sourceErr error) {
	if cfg == nil {
		return nil, ErrStreamConfigRequired
	}
	resolved := *cfg
	resolved.Mirror, resolved.Sources, sourceErr = api.ResolveSources(jsErrors, cfg.Mirror, cfg.Sources, StreamSource.resolve)
	config, err := json.Marshal(resolved)
	call, err := js.newCall(opts, checkStreamName(cfg.Name), sourceErr, err)
	if err != nil {
		return nil, err
	}
	return streamInfoOf(call.api.PutStream(call.ctx, action, config))
}

func streamInfoOf(view *api.StreamInfo, err error) (*StreamInfo, error) {
	if err != nil {
		return nil, err
	}
	info, err := api.Decode[StreamInfo](jsErrors, view.JSON)
	if err == nil {
		info.State.Subjects = view.State.Subjects // of all pages
	}
	return info, err
}

func (js *jsContext) DeleteStream(name string, opts ...JSOpt) error {
	call, err := js.newCall(opts, checkStreamName(name))
	if err != nil {
		return err
	}
	return call.api.DeleteStream(call.ctx, name)
}

// StreamInfoRequest is an option of [JetStreamManager.StreamInfo] that asks for details.
type StreamInfoRequest struct {
	DeletedDetails bool   `json:"deleted_details,omitempty"` // fill in State.Deleted
	SubjectsFilter string `json:"subjects_filter,omitempty"` // fill in State.Subjects for those that match
}

func (r *StreamInfoRequest) configureJSContext(o *jsOpts) error {
	if r != nil {
		o.info = api.InfoRequest{DeletedDetails: r.DeletedDetails, SubjectsFilter: r.SubjectsFilter}
	}
	return jsErrors.CheckOptionalFilter(o.info.SubjectsFilter)
}

func (js *jsContext) StreamInfo(stream string, opts ...JSOpt) (*StreamInfo, error) {
	call, err := js.newCall(opts, checkStreamName(stream))
	if err != nil {
		return nil, err
	}
	return streamInfoOf(call.api.StreamInfo(call.ctx, stream, call.info))
}

// StreamPurgeRequest is an option of [JetStreamManager.PurgeStream] that spares
// messages. A field at its zero value spares nothing.
type StreamPurgeRequest struct {
	Sequence uint64 `json:"seq,omitempty"`    // spare this one and all later; excludes Keep
	Subject  string `json:"filter,omitempty"` // spare those that do not match
	Keep     uint64 `json:"keep,omitempty"`   // spare so many of the latest
}

func (r *StreamPurgeRequest) configureJSContext(o *jsOpts) error {
	if r != nil {
		o.purge = api.PurgeRequest(*r)
	}
	if o.purge.Keep != 0 && o.purge.Sequence != 0 {
		return fmt.Errorf("%w: invalid purge request body", ErrBadRequest)
	}
	return nil
}

func (js *jsContext) PurgeStream(name string, opts ...JSOpt) error {
	call, err := js.newCall(opts, checkStreamName(name))
	if err == nil {
		_, err = call.stream(name).Purge(call.ctx, call.purge)
	}
	return err
}

func (c *jsCall) stream(name string) *api.Stream { return &api.Stream{Client: c.api, Name: name} }

// StreamListFilter makes a call list only the streams that store something which subject matches.
func StreamListFilter(subject string) JSOpt {
	return jsOpt(setting(func(o *jsOpts) { o.listSubject = subject }))
}

func (js *jsContext) Streams(opts ...JSOpt) <-chan *StreamInfo {
	call, err := js.newCall(opts)
	return listOnChannel(call, err, api.StreamInfos(call.ctx, call.api, call.listSubject, (*StreamInfo).name))
}

func (js *jsContext) StreamsInfo(opts ...JSOpt) <-chan *StreamInfo { return js.Streams(opts...) }

func (info *StreamInfo) name() string { return info.Config.Name }

func (js *jsContext) StreamNames(opts ...JSOpt) <-chan string {
	call, err := js.newCall(opts)
	return listOnChannel(call, err, call.api.StreamNames(call.ctx, call.listSubject))
}

func (js *jsContext) StreamNameBySubject(subject string, opts ...JSOpt) (string, error) {
	call, err := js.newCall(opts)
	if err != nil {
		return "", err
	}
	name, err := call.api.OnlyStream(call.ctx, subject)
	if err == nil && name == "" {
		return "", ErrNoMatchingStream
	}
	return name, orNotEnabled(err)
}

// RawStreamMsg is a message as its stream holds it.
type RawStreamMsg struct {
	Subject  string
	Sequence uint64
	Header   Header
	Data     []byte
	Time     time.Time // when it was stored
}

// DirectGet lets any replica answer a call of GetMsg or GetLastMsg, even one that
// lags. The stream needs AllowDirect.
func DirectGet() JSOpt { return DirectGetNext("") }

// DirectGetNext is [DirectGet] that makes GetMsg read the first message on subject
// from its sequence on.
func DirectGetNext(subject string) JSOpt {
	return jsOpt(setting(func(o *jsOpts) { o.direct, o.directNextOn = true, cmp.Or(subject, o.directNextOn) }))
}

func (js *jsContext) GetMsg(name string, seq uint64, opts ...JSOpt) (*RawStreamMsg, error) {
	return js.getMsg(name, api.GetRequest{Sequence: seq}, opts)
}

func (js *jsContext) GetLastMsg(name, subject string, opts ...JSOpt) (*RawStreamMsg, error) {
	return js.getMsg(name, api.GetRequest{LastFor: subject}, opts)
}

func (js *jsContext) getMsg(name string, request api.GetRequest, opts []JSOpt) (*RawStreamMsg, error) {
	call, err := js.newCall(opts, checkStreamName(name), jsErrors.CheckOptionalFilter(request.LastFor))
	if err = cmp.Or(err, jsErrors.CheckOptionalFilter(call.directNextOn)); err != nil {
		return nil, err
	}
	get := call.stream(name).GetFromLeader
	if call.direct {
		get, request.NextFor = call.stream(name).GetDirect, call.directNextOn
	}
	m, err := get(call.ctx, request)
	if err != nil {
		return nil, bare(err)
	}
	return &RawStreamMsg{m.Subject, m.Sequence, Header(m.Header), m.Data, m.Time}, nil
}

func (js *jsContext) DeleteMsg(name string, seq uint64, opts ...JSOpt) error {
	return js.deleteMsg(name, seq, false, opts)
}

func (js *jsContext) SecureDeleteMsg(name string, seq uint64, opts ...JSOpt) error {
	return js.deleteMsg(name, seq, true, opts)
}

func (js *jsContext) deleteMsg(name string, seq uint64, erase bool, opts []JSOpt) error {
	call, err := js.newCall(opts, checkStreamName(name))
	if err != nil {
		return err
	}
	return refusalIn(call.stream(name).DeleteMsg(call.ctx, seq, erase))
}
