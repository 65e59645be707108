package work

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

const (
	// redriveWindow is how many letters one call has with workers at a time.
	redriveWindow = 16
	// maxTargets bounds the consumers whose worker is remembered, and maxShown the failures that an error lists.
	maxTargets = 1024
	maxShown   = 10

	// A worker is polled in each of so many parts of the client's timeout, and is given up if it answers in none.
	pollsPerTimeout = 5
	// gatherTime, beyond a round trip, is how long other workers get to answer after the first.
	gatherTime = 20 * time.Millisecond

	// inboxMark begins every subject that a worker replies to.
	inboxMark = "_"
)

// A target is the worker that gets the letters of one consumer. All callers choose the same, and
// it runs a letter only once at a time. So two callers do not have a job done twice.
type target struct {
	subject string
	worker  redriveReply      // the best answer so far
	err     error             // why there is none
	holders map[uint64]string // the workers that had letters when they answered
	silent  int               // polls since it last answered
}

// A sentLetter is a letter that a worker has been asked to run.
type sentLetter struct {
	target *target
	time   time.Time
}

// A redriver is one call of Redrive.
type redriver struct {
	js      *api.Client
	stream  *api.Stream
	inbox   string
	replies *jsonInbox[redriveReply]
	polls   *time.Ticker

	targets map[string]*target // by subject
	finding *target            // the one that has been asked for, if any
	sent    map[uint64]sentLetter

	done, failed int
	shown        []error
}

// Redrive is jetstream.Redrive.
func Redrive(ctx context.Context, js *api.Client, name, filter string, picks func(*Letter) bool) (int, error) {
	stream := js.NewStream(name, new(api.StreamInfo))
	info, err := stream.Info(ctx, api.InfoRequest{})
	if err != nil {
		return 0, err
	}
	if info.Config.DenyDelete {
		return 0, js.Err.Option(fmt.Sprintf("stream %q denies deletes, so its letters would be sent again and again", name))
	}
	r := &redriver{
		js: js, stream: js.NewStream(name, info), inbox: js.Conn.NewInbox(), polls: time.NewTicker(max(js.Timeout/pollsPerTimeout, 1)),
		targets: make(map[string]*target), sent: make(map[uint64]sentLetter),
	}
	defer r.polls.Stop()
	if !strings.HasPrefix(r.inbox, inboxMark) {
		r.inbox = "_HAWSER." + nuid.Next()
	}
	r.replies = newJSONInbox(func(reply *redriveReply, from *core.Msg) bool {
		return json.Unmarshal(from.Data, reply) == nil && reply.Worker != ""
	})
	inbox, err := js.Conn.Subscribe(r.inbox, "", false, r.replies)
	if err != nil {
		return 0, err
	}
	defer inbox.Close()
	err = r.run(ctx, filter, picks)
	if r.failed > 0 {
		err = errors.Join(err, fmt.Errorf("nats: %d letters stay in stream %q: %w", r.failed, name, errors.Join(r.shown...)))
	}
	return r.done, err
}

func (r *redriver) run(ctx context.Context, filter string, picks func(*Letter) bool) error {
	for l, err := range Letters(ctx, r.stream, filter) {
		if err == nil && picks(l) {
			err = r.send(ctx, l)
		}
		if err != nil {
			_ = r.awaitRoom(ctx, 0) // for the count
			return err
		}
	}
	return r.awaitRoom(ctx, 0)
}

// send returns only an error that ends the whole call.
func (r *redriver) send(ctx context.Context, l *Letter) error {
	sequence, origin := l.Stored.Sequence, l.Origin
	if r.js.Err.CheckStreamName(origin.Stream) != nil || r.js.Err.CheckStreamName(origin.Consumer) != nil {
		r.fail(sequence, errors.New("it names no valid stream and consumer"))
		return nil
	}
	if err := r.awaitRoom(ctx, redriveWindow-1); err != nil {
		return err
	}
	t, err := r.find(ctx, redriveSubject(origin.Stream, origin.Consumer))
	if err != nil {
		return err
	}
	failure := t.err
	if holder, held := t.holders[sequence]; held && holder != t.worker.Worker {
		failure = errRunning
	}
	if failure == nil {
		failure = r.ask(t, redriveRequest{Op: opRun, Sequence: sequence, Time: l.Stored.Time})
	}
	if failure != nil {
		r.fail(sequence, fmt.Errorf("consumer %q of stream %q: %w", origin.Consumer, origin.Stream, failure))
	} else {
		r.sent[sequence] = sentLetter{t, l.Stored.Time}
	}
	return nil
}

func (r *redriver) ask(t *target, request redriveRequest) error {
	request.Worker, request.Stream = t.worker.Worker, r.stream.Name
	data, _ := json.Marshal(request) // a stored time is valid
	return r.js.Conn.Send(wire.Pub{Subject: t.subject, Reply: r.inbox, Data: data})
}

// find returns the target for a subject. It asks until a worker answers, for the client's timeout.
func (r *redriver) find(ctx context.Context, subject string) (*target, error) {
	if t := r.targets[subject]; t != nil {
		return t, nil
	}
	if len(r.targets) == maxTargets {
		clear(r.targets)
	}
	t := &target{subject: subject, holders: make(map[uint64]string)}
	r.targets[subject] = t
	if t.err = r.probe(ctx, subject); t.err != nil {
		return t, ctx.Err()
	}
	r.finding = t
	defer func() { r.finding = nil }()
	for asked := -1; t.worker.Worker == "" && t.silent < pollsPerTimeout; {
		if asked < t.silent {
			asked = t.silent
			_ = r.ask(t, redriveRequest{Op: opFind, Domain: r.stream.CachedInfo().Domain}) // without a link, the next one counts
		}
		if _, err := r.await(ctx, nil); err != nil {
			return nil, err
		}
	}
	if t.worker.Worker == "" {
		t.err = fmt.Errorf("%w on %q", ErrNoWorker, subject)
		return t, nil
	}
	gathered := time.After(gatherTime + r.js.Conn.Link().RTT)
	for {
		if over, err := r.await(ctx, gathered); over || err != nil {
			if t.worker.State == stateFailed {
				t.err = errors.New(t.worker.Error)
			}
			return t, err
		}
	}
}

// probe finds out at once that nobody listens, or that the caller may not ask. Workers do not answer it.
func (r *redriver) probe(ctx context.Context, subject string) error {
	const tries = 3 // for a worker that is just starting
	for failures := 0; ; failures++ {
		refused := make(chan error, 1)
		call, err := r.js.Conn.Start(ctx, core.Msg{Subject: subject}, core.CallOptions{Origin: core.ByLibrary}, func(_ core.Msg, err error) { refused <- err })
		if err != nil {
			return err
		}
		r.js.Conn.AwaitBacklog(ctx, r.js.Timeout)
		if call.Cancel() {
			return nil
		}
		switch err := <-refused; {
		case err == core.ErrDisconnected:
			return nil
		case err != core.ErrNoResponders:
			return err
		case failures+1 == tries || backoff.Wait(ctx, failures+1) != nil:
			return fmt.Errorf("%w on %q", ErrNoWorker, subject)
		}
	}
}

func (r *redriver) awaitRoom(ctx context.Context, most int) (err error) {
	for err == nil && (len(r.sent) > most || len(r.replies.values) > 0) {
		_, err = r.await(ctx, nil)
	}
	return err
}

// await acts on the next reply or poll, unless limit comes first.
func (r *redriver) await(ctx context.Context, limit <-chan time.Time) (over bool, _ error) {
	select {
	case reply := <-r.replies.values:
		r.take(ctx, reply)
	case <-r.polls.C:
		r.poll(ctx)
	case <-limit:
		return true, nil
	case err := <-r.replies.ended:
		return false, err
	case <-ctx.Done():
		return false, ctx.Err()
	case <-r.js.Conn.Context().Done():
		return false, core.ErrConnectionClosed
	}
	return false, nil
}

func (r *redriver) take(ctx context.Context, reply redriveReply) {
	sent, awaited := r.sent[reply.Sequence]
	switch t := r.finding; {
	case t != nil && reply.Subject == t.subject:
		for _, sequence := range reply.Holds {
			t.holders[sequence] = reply.Worker
		}
		if reply.State != stateEnding && (t.worker.Worker == "" || isBetter(reply, t.worker)) {
			t.worker, t.silent = reply, 0
		}
	case awaited && reply.Worker == sent.target.worker.Worker:
		sent.target.silent = 0
		if reply.State != stateHeld {
			delete(r.sent, reply.Sequence)
			r.conclude(ctx, sent.target, reply)
		}
	}
}

// isBetter prefers a worker that can take letters, and then the one that a consumer has pinned.
func isBetter(a, b redriveReply) bool {
	switch {
	case a.State != b.State:
		return a.State == stateFound
	case a.Pinned != b.Pinned:
		return a.Pinned
	}
	return a.Worker < b.Worker
}

func (r *redriver) conclude(ctx context.Context, t *target, reply redriveReply) {
	place := &letterPlace{stream: r.stream.Name, sequence: reply.Sequence}
	switch reply.State {
	case stateGone:
	case stateDone:
		r.done++
	case stateHandled:
		if err := deleteLetter(ctx, r.js, place); err != nil {
			r.fail(reply.Sequence, fmt.Errorf("its job has succeeded, but it cannot be deleted: %w", err))
			return
		}
		r.done++
	case stateFailed:
		r.fail(reply.Sequence, errors.New(reply.Error))
		if reply.Error == errStopping.Error() {
			r.forget(t)
		}
	default:
		if isGone(ctx, r.js, place) {
			r.done++
			return
		}
		r.fail(reply.Sequence, errors.New("the worker has not said what has become of it"))
	}
}

// poll shows whether the workers still have their letters, since a handler may take any time.
func (r *redriver) poll(ctx context.Context) {
	r.js.Conn.AwaitBacklog(ctx, r.js.Timeout/pollsPerTimeout)
	if len(r.replies.values) > 0 {
		return
	}
	waiting := make(map[*target]struct{})
	if r.finding != nil {
		waiting[r.finding] = struct{}{}
	}
	for sequence, sent := range r.sent {
		waiting[sent.target] = struct{}{}
		if sent.target.silent < pollsPerTimeout {
			_ = r.ask(sent.target, redriveRequest{Op: opPoll, Sequence: sequence, Time: sent.time}) // without a link, the next one counts
			continue
		}
		delete(r.sent, sequence)
		r.forget(sent.target)
		r.conclude(ctx, sent.target, redriveReply{Sequence: sequence, State: stateUnknown})
	}
	for t := range waiting {
		t.silent++
	}
}

// forget has the next letter look for another worker.
func (r *redriver) forget(t *target) {
	if r.targets[t.subject] == t {
		delete(r.targets, t.subject)
	}
}

func (r *redriver) fail(sequence uint64, err error) {
	r.failed++
	if len(r.shown) < maxShown {
		r.shown = append(r.shown, fmt.Errorf("letter %d: %w", sequence, err))
	}
}
