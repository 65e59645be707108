package matrix_test

import (
	"context"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// These fit program.handle, report and ended to the types of each API.

func (p *program) handleMsg(m *hawser.Msg) {
	meta, err := m.Metadata()
	if err != nil {
		p.observe(wrongDelivery, err.Error())
		return
	}
	p.handle(m.Data, meta.Sequence.Stream)
}

func (p *program) handleAndAck(m *hawser.Msg) {
	p.handleMsg(m)
	p.report(m.Ack())
}

func (p *program) handlerFunc(_ context.Context, m *hawser.Msg) error {
	p.handleMsg(m)
	return nil
}

func (p *program) handleJetStreamMsg(m jetstream.Msg) {
	meta, err := m.Metadata()
	if err != nil {
		p.observe(wrongDelivery, err.Error())
		return
	}
	p.handle(m.Data(), meta.Sequence.Stream)
	if p.t.reader.family == durable {
		p.report(m.Ack())
	}
}

func (p *program) errHandler() jetstream.ConsumeErrHandler {
	return func(_ jetstream.ConsumeContext, err error) { p.report(err) }
}

// watchEnd takes the results of a call such as Consume.
func (p *program) watchEnd(c jetstream.ConsumeContext, err error) error {
	if err != nil {
		return err
	}
	p.background.Go(func() {
		<-c.Closed()
		p.ended(jetstream.ConsumeErr(c))
	})
	return nil
}

func (p *program) readSync(sub *hawser.Subscription, handle hawser.MsgHandler) {
	p.loop(func() error {
		m, err := sub.NextMsg(time.Minute)
		if err == nil {
			handle(m)
		}
		return err
	})
}
