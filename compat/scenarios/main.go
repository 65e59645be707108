// Scenarios uses and misuses a client, and prints what happens. The test beside
// this folder runs it as it is, and again with its imports changed to nats.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	nats "github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

const patience = 30 * time.Second

// brief bounds the waits that nats.go sits out and Hawser ends early. The test
// keeps it short only for nats.go, so that neither outcome depends on speed.
var brief time.Duration

// servers are the arguments that follow brief, in order.
type servers struct {
	plain, webSocket string // the URLs of one with JetStream
	restricted       string // one that denies the subject "forbidden"
	tlsFirst, caFile string
	degraded         string // a cluster that has lost the server of its one stream
}

func main() {
	if os.Args[1] == crashArgument {
		crash(os.Args[2])
		return
	}
	brief = must(time.ParseDuration(os.Args[1]))
	s := servers{os.Args[2], os.Args[3], os.Args[4], os.Args[5], os.Args[6], os.Args[7]}
	degraded(s.degraded)
	transports(s)
	permissions(s)
	for _, scenarios := range []func(url string){
		options, publishing, subscribing, requesting, outages, closing, nothing, streams, consumers, quirks, buckets, services,
	} {
		scenarios(s.plain)
	}
}

// sentinels are those whose identity the scenarios watch.
var sentinels = []error{
	nats.ErrBadHeaderMsg, nats.ErrBadQueueName, nats.ErrBadSubject, nats.ErrBadSubscription, nats.ErrBadTimeout,
	nats.ErrConnectionClosed, nats.ErrConnectionDraining, nats.ErrConnectionNotTLS, nats.ErrDisconnected, nats.ErrInvalidArg,
	nats.ErrInvalidConnection, nats.ErrInvalidContext, nats.ErrInvalidMsg, nats.ErrMaxMessages, nats.ErrMaxPayload,
	nats.ErrMsgNoReply, nats.ErrMsgNotBound, nats.ErrNoDeadlineContext, nats.ErrNoResponders, nats.ErrSlowConsumer,
	nats.ErrSyncSubRequired, nats.ErrTimeout, nats.ErrTokenAlreadySet, nats.ErrTypeSubscription, nats.ErrUserInfoAlreadySet,
	nats.ErrMixingWebsocketSchemes, nats.ErrMultipleTLSConfigs, nats.ErrSecureConnWanted, nats.ErrNkeyAndUser,
	nats.ErrNkeyButNoSigCB, nats.ErrUserButNoSigCB, nats.ErrNoUserCB, nats.ErrClientCertOrRootCAsRequired, nats.ErrWebSocketHeadersAlreadySet,
	nats.ErrPermissionViolation,
	jetstream.ErrConsumerExists, jetstream.ErrConsumerNotFound, jetstream.ErrHandlerRequired, jetstream.ErrInvalidOption,
	jetstream.ErrInvalidStreamName, jetstream.ErrInvalidConsumerName, jetstream.ErrMsgAlreadyAckd, jetstream.ErrMsgIteratorClosed,
	jetstream.ErrMsgNotFound, jetstream.ErrNoStreamResponse, jetstream.ErrNotPushConsumer, jetstream.ErrNotPullConsumer,
	jetstream.ErrStreamNameAlreadyInUse, jetstream.ErrStreamNameRequired, jetstream.ErrStreamNotFound, jetstream.ErrConsumerDoesNotExist,
	jetstream.ErrOrderConsumerUsedAsFetch, jetstream.ErrOrderedConsumerConcurrentRequests, jetstream.ErrConsumerAlreadyConsuming,
	jetstream.ErrMaxBytesExceeded, jetstream.ErrAsyncPublishReplySubjectSet, context.Canceled, context.DeadlineExceeded,
}

// identity says what a program can find out about err with == and errors.Is.
func identity(err error) string {
	if slices.Contains(sentinels, err) {
		return "== " + err.Error()
	}
	var matches []string
	for _, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			matches = append(matches, sentinel.Error())
		}
	}
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		matches = append(matches, fmt.Sprint("code ", refusal.ErrorCode))
	}
	return "is " + strings.Join(matches, ", ")
}

// results gathers whatever a call returns.
func results(values ...any) []any { return values }

// try prints the outcome of one scenario on one line.
func try(name string, scenario func() []any) {
	// Nothing else ends this program if its test times out.
	defer time.AfterFunc(2*patience, func() { panic("stuck in scenario " + name) }).Stop()
	var shown []string
	defer func() {
		if recover() != nil {
			shown = []string{"panic"}
		}
		fmt.Printf("%s\t%q\n", name, shown)
	}()
	for _, v := range scenario() {
		switch v := v.(type) {
		case error:
			shown = append(shown, identity(v))
		case *nats.Msg:
			if v != nil {
				shown = append(shown, fmt.Sprintf("%s %v %s", v.Reply, v.Header, v.Data))
			}
		default:
			shown = append(shown, fmt.Sprint(v))
		}
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

func connect(url string, opts ...nats.Option) *nats.Conn {
	return must(nats.Connect(url, append(opts, nats.Timeout(patience), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))...))
}

func ended() (cancelled, expired context.Context) {
	cancelled, cancel := context.WithTimeout(context.Background(), time.Hour)
	cancel()
	expired, cancel = context.WithDeadline(context.Background(), time.Unix(0, 0))
	defer cancel()
	return cancelled, expired
}

// noContext is the nil context that a careless caller passes.
var noContext context.Context
