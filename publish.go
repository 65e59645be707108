package hawser

import (
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/wire"
)

// headerScratch is the size up to which a header is encoded on the stack.
const headerScratch = 512

// Publish queues a copy of data for subj. A nil error means that the message
// will be confirmed by the server, or else be reported in a [LossError].
//
// With a link, Publish waits while the queue is full, for at most
// [FlusherTimeout]. In an outage it queues up to [ReconnectBufSize].
func (nc *Conn) Publish(subj string, data []byte) error {
	if nc != nil && nc.out.TryPublish(subj, data) {
		return nil
	}
	return nc.publish(&wire.Pub{Subject: subj, Data: data}, wait.Limit{})
}

// PublishRequest is [Conn.Publish] with a reply subject. It does not wait for
// a reply; [Conn.Request] does.
func (nc *Conn) PublishRequest(subj, reply string, data []byte) error {
	return nc.publish(&wire.Pub{Subject: subj, Reply: reply, Data: data}, wait.Limit{})
}

// PublishMsg is [Conn.Publish] for the subject, reply, header and data of m.
func (nc *Conn) PublishMsg(m *Msg) error { return nc.publishMsg(m, wait.Limit{}) }

func (nc *Conn) publishMsg(m *Msg, limit wait.Limit) error {
	if m == nil {
		return ErrInvalidMsg
	}
	header, ok := wire.AppendHeader(make([]byte, 0, headerScratch), m.Header)
	if !ok {
		return ErrBadHeaderMsg
	}
	return nc.publish(&wire.Pub{Subject: m.Subject, Reply: m.Reply, Header: header, Data: m.Data}, limit)
}

func (nc *Conn) publish(p *wire.Pub, limit wait.Limit) error {
	if nc == nil {
		return ErrInvalidConnection
	}
	if !nc.canPublishTo(p.Subject) || p.Reply != "" && !wire.IsWord(p.Reply) {
		return ErrBadSubject
	}
	return nc.out.Publish(p, limit)
}

func (nc *Conn) canPublishTo(subject string) bool {
	return wire.IsSubject(subject) || nc.opts.SkipSubjectValidation && wire.IsWord(subject)
}
