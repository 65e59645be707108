package work

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

const (
	// maxRedriven bounds the redriven jobs that a worker holds, and maxAskers those who wait for one.
	maxRedriven = 4 * redriveWindow
	maxAskers   = 8
)

// redriveSubject is where all workers of a consumer listen.
func redriveSubject(stream, consumer string) string {
	return "$HAWSER.REDRIVE." + stream + "." + consumer
}

// The operations of a redriveRequest.
const (
	opFind = "find" // every worker answers
	opRun  = "run"
	opPoll = "poll" // asks whether the job is still held
)

// A redriveRequest names a letter, and carries nothing of it.
type redriveRequest struct {
	Op       string    `json:"op"`
	Worker   string    `json:"worker,omitempty"`
	Domain   string    `json:"domain,omitempty"`
	Stream   string    `json:"stream"`
	Sequence uint64    `json:"seq,omitempty"`
	Time     time.Time `json:"time,omitzero"`
	reply    string
}

// The states in a redriveReply.
const (
	stateFound   = "found"
	stateEnding  = "ending" // it takes no more letters
	stateHeld    = "held"
	stateUnknown = "unknown" // it does not hold the job
	stateDone    = "done"    // the job has succeeded, and the letter is deleted
	stateHandled = "handled" // it has succeeded, and the asker has to delete the letter
	stateGone    = "gone"    // another asker was first
	stateFailed  = "failed"
)

type redriveReply struct {
	Worker   string   `json:"worker"`
	Subject  string   `json:"subject,omitempty"` // that a find came on
	Pinned   bool     `json:"pinned,omitempty"`
	Holds    []uint64 `json:"holds,omitempty"` // the letters whose jobs it has
	Sequence uint64   `json:"seq,omitempty"`
	State    string   `json:"state"`
	Error    string   `json:"error,omitempty"`
}

// jsonInbox decodes the messages of a subscription into a channel. It drops those that do not
// decode or fit, and whoever has sent them asks again.
type jsonInbox[T any] struct {
	values  chan T
	ended   chan error
	prepare func(value *T, from *core.Msg) bool
}

func newJSONInbox[T any](prepare func(*T, *core.Msg) bool) *jsonInbox[T] {
	return &jsonInbox[T]{values: make(chan T, 4*maxRedriven), ended: make(chan error, 1), prepare: prepare}
}

func (*jsonInbox[T]) Borrows([]byte) bool { return false }
func (in *jsonInbox[T]) Ended(err error)  { in.ended <- err }

func (in *jsonInbox[T]) Receive(msgs []core.Msg) {
	const maxSize = 32 * maxError
	for i := range msgs {
		var value T
		if len(msgs[i].Data) <= maxSize && in.prepare(&value, &msgs[i]) {
			select {
			case in.values <- value:
			default:
			}
		}
	}
}

// serveRedrives takes requests until the worker ends. If it may not, only Redrive learns of that.
func (w *Worker[M]) serveRedrives() {
	info := w.consumer.CachedInfo()
	w.name = nuid.Next()
	in := newJSONInbox(func(r *redriveRequest, from *core.Msg) bool {
		r.reply = from.Reply
		// Any other reply subject might be one that a stream takes for a job.
		return strings.HasPrefix(r.reply, inboxMark) && json.Unmarshal(from.Data, r) == nil && (r.Op == opFind || r.Worker == w.name)
	})
	inbox, err := w.js.Conn.Subscribe(redriveSubject(info.Stream, info.Name), "", false, in)
	if err != nil {
		return // the connection is ending
	}
	w.js.Conn.Workers().GoLoop(func() {
		defer inbox.Close()
		for {
			select {
			case r := <-in.values:
				w.serve(r)
			case <-in.ended:
				return
			case <-w.Closed():
				return
			}
		}
	})
}

func (w *Worker[M]) serve(r redriveRequest) {
	reply := redriveReply{Sequence: r.Sequence}
	var err error
	switch r.Op {
	case opFind:
		info := w.consumer.CachedInfo()
		var stream *api.StreamInfo
		stream, err = w.letterStream(r.Stream, w.streams.refresh)
		if stream != nil && stream.Domain != r.Domain {
			return
		}
		reply = redriveReply{Subject: redriveSubject(info.Stream, info.Name), State: stateFound, Pinned: w.consumer.IsPinned(), Holds: w.heldLetters(r.Stream)}
		if w.Draining().Err() != nil {
			reply.State, err = stateEnding, nil
		}
	case opPoll, opRun:
		reply.State, err = w.redrive(r)
	default:
		err = fmt.Errorf("the worker does not know the operation %q", r.Op)
	}
	if err != nil {
		reply.State, reply.Error = stateFailed, textOf(err)
	}
	w.reply(r.reply, reply)
}

func (w *Worker[M]) heldLetters(stream string) []uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.heldLettersLocked(stream)
}

func (w *Worker[M]) heldLettersLocked(stream string) (sequences []uint64) {
	for _, j := range w.jobs {
		if j.letter != nil && j.letter.stream == stream && len(sequences) < maxAside {
			sequences = append(sequences, j.letter.sequence)
		}
	}
	return sequences
}

func (w *Worker[M]) reply(to string, reply redriveReply) {
	reply.Worker = w.name
	data, _ := json.Marshal(reply)                        // it has only strings and numbers
	_ = w.js.Conn.Send(wire.Pub{Subject: to, Data: data}) // the asker polls
}

// letterStream returns the one stream whose letters a worker trusts: that of its own.
func (w *Worker[M]) letterStream(name string, lookUp func(string) (*api.StreamInfo, error)) (*api.StreamInfo, error) {
	if err := w.js.Err.CheckStreamName(name); err != nil {
		return nil, err
	}
	stream, err := lookUp(name)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the worker cannot look at stream %q: %w", name, err)
	case !wire.MatchesAny(stream.Config.Subjects, w.cfg.LetterSubject):
		return stream, fmt.Errorf("the worker's letters go to %q, which stream %q does not have", w.cfg.LetterSubject, name)
	}
	return stream, nil
}

// redrive reads a letter and queues its job, unless the worker holds that already.
func (w *Worker[M]) redrive(r redriveRequest) (state string, _ error) {
	id := jobID{sequence: r.Sequence, stored: uint64(r.Time.UnixNano()), redriven: true}
	w.mu.Lock()
	held, count := w.jobs[id], w.redriven
	isAhead := slices.Contains(w.heldLettersLocked(r.Stream), r.Sequence)
	if held != nil && len(held.askers) < maxAskers && !slices.Contains(held.askers, r.reply) {
		held.askers = append(held.askers, r.reply)
	}
	w.mu.Unlock()
	switch {
	case held != nil:
		return stateHeld, nil
	case r.Op == opPoll:
		return stateUnknown, nil
	case isAhead:
		return "", errRunning
	case count >= maxRedriven:
		return "", errors.New("the worker is busy with other letters")
	}
	l, err := w.readLetter(r)
	if l == nil {
		return stateGone, err
	}
	if !w.Hold() {
		return "", errStopping
	}
	l.Origin.Deliveries++
	l.Msg.Reply = l.Origin.Subject()
	w.enqueue(&job{id: id, msg: &l.Msg, at: l.Origin, askers: []string{r.reply}, letter: &letterPlace{stream: r.Stream, sequence: r.Sequence}})
	return stateHeld, nil
}

// readLetter returns neither a letter nor an error if it has been deleted.
func (w *Worker[M]) readLetter(r redriveRequest) (*Letter, error) {
	stream, err := w.letterStream(r.Stream, w.streams.info)
	if err != nil {
		return nil, err
	}
	stored, err := w.js.Unreported().NewStream(r.Stream, stream).GetFromLeader(w.Draining(), api.GetRequest{Sequence: r.Sequence})
	switch {
	case errors.Is(err, w.js.Err.MsgNotFound), err == nil && !stored.Time.Equal(r.Time):
		return nil, nil
	case w.Draining().Err() != nil:
		return nil, errStopping
	case err != nil:
		return nil, fmt.Errorf("the worker cannot read the letter: %w", err)
	case stored.Subject != w.cfg.LetterSubject && stream.Config.SubjectTransform == nil:
		return nil, fmt.Errorf("the worker takes letters only from %q, and this one is on %q", w.cfg.LetterSubject, stored.Subject)
	}
	l, info := parseLetter(stored), w.consumer.CachedInfo()
	if l == nil || l.Origin.Stream != info.Stream || l.Origin.Consumer != info.Name {
		return nil, errors.New("it is no letter of the worker's consumer")
	}
	return l, nil
}

// answerRedriveLocked comes before any poll can find j missing. Only the first asker counts it.
func (w *Worker[M]) answerRedriveLocked(j *job) {
	if !j.id.redriven {
		return
	}
	reply := redriveReply{Sequence: j.id.sequence, State: stateHandled}
	switch {
	case j.outcome != nil:
		reply.State, reply.Error = stateFailed, textOf(j.outcome)
	case j.letter.deleted:
		reply.State = stateDone
	}
	for _, asker := range j.askers {
		w.reply(asker, reply)
		if reply.State == stateDone {
			reply.State = stateGone
		}
	}
}
