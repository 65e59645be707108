package nats

import (
	"errors"
	"reflect"
	"sync"
)

// ErrChanArg refuses what is not a channel of the right direction.
var ErrChanArg = errors.New("nats: argument needs to be a channel type")

func channelOf(channel any, dir reflect.ChanDir) (reflect.Value, error) {
	ch := reflect.ValueOf(channel)
	if ch.Kind() != reflect.Chan || ch.Type().ChanDir()&dir == 0 || ch.IsNil() {
		return ch, ErrChanArg
	}
	return ch, nil
}

// BindSendChan publishes each value of channel until that is closed, or a value finds
// the connection closed. Failures go to the ErrorHandler.
func (c *EncodedConn) BindSendChan(subject string, channel any) error {
	ch, err := channelOf(channel, reflect.RecvDir)
	if err != nil {
		return err
	}
	go func() {
		for v := range ch.Seq() {
			err := c.Publish(subject, v.Interface())
			c.Conn.ReportError(nil, err)
			if err == ErrConnectionClosed {
				return
			}
		}
	}()
	return nil
}

// BindRecvChan sends each message to channel, decoded, and waits while that is full.
// A message that finds it closed ends the subscription.
func (c *EncodedConn) BindRecvChan(subject string, channel any) (*Subscription, error) {
	return c.BindRecvQueueChan(subject, "", channel)
}

// BindRecvQueueChan is BindRecvChan in a queue group.
func (c *EncodedConn) BindRecvQueueChan(subject, queue string, channel any) (*Subscription, error) {
	ch, err := channelOf(channel, reflect.SendDir)
	if err != nil {
		return nil, err
	}
	var watch sync.Once
	var ended reflect.Value
	return c.subscribe(subject, queue, ch.Type().Elem(), func(m *Msg, v reflect.Value) {
		defer func() {
			if recover() != nil {
				_ = m.Sub.Unsubscribe() // it fails only if the subscription is ending anyway
			}
		}()
		watch.Do(func() { ended = reflect.ValueOf(m.Sub.StatusChanged(SubscriptionClosed)) })
		reflect.Select([]reflect.SelectCase{{Dir: reflect.SelectSend, Chan: ch, Send: v}, {Dir: reflect.SelectRecv, Chan: ended}})
	})
}
