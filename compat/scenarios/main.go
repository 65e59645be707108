// Scenarios uses and misuses a client, and prints what happens. The test beside
// this folder runs it as it is, and again with its imports changed to nats.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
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
	old              string // a 2.10 server with JetStream
}

func main() {
	if os.Args[1] == crashArgument {
		crash(os.Args[2])
		return
	}
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
	if os.Args[1] == sequencesArgument {
		runSequences(os.Args[2], must(time.ParseDuration(os.Args[3])), os.Args[4:])
		return
	}
	defer besides.Wait()
	if os.Args[1] == clusterArgument {
		brief = must(time.ParseDuration(os.Args[2]))
		jetStream(servers{plain: os.Args[3], old: os.Args[4]})
		backlogs(os.Args[3])
		return
	}
	brief = must(time.ParseDuration(os.Args[1]))
	s := servers{os.Args[2], os.Args[3], os.Args[4], os.Args[5], os.Args[6], os.Args[7], os.Args[8]}
	for _, scenarios := range []func(servers){handshakes, settings, linkFaults, jetStream} {
		scenarios(s)
	}
	degraded(s.degraded)
	transports(s)
	permissions(s)
	for _, scenarios := range []func(url string){
		options, publishing, subscribing, requesting, outages, closing, nothing, services,
	} {
		scenarios(s.plain)
	}
}

// clusterArgument runs the scenarios of JetStream, and those that need replicas. After it
// come brief, and the clusters plain and old.
const clusterArgument = "cluster"

func jetStream(s servers) {
	for _, scenarios := range []func(servers){consuming, publishFaults, bucketFaults, olderFaults} {
		scenarios(s)
	}
	for _, scenarios := range []func(url string){streams, consumers, quirks, buckets} {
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
	nats.ErrPermissionViolation, nats.ErrTLS, nats.ErrAuthorization, nats.ErrNoServers, nats.ErrConnectionReconnecting, nats.ErrDrainTimeout,
	nats.ErrConsumerDeleted, nats.ErrFetchDisconnected, nats.ErrSubscriptionClosed, jetstream.ErrConnectionClosed, jetstream.ErrConsumerDeleted,
	jetstream.ErrNoHeartbeat, jetstream.ErrOrderedConsumerNotCreated,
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

var (
	only    = regexp.MustCompile(os.Getenv("ONLY")) // selects scenarios by name
	logged  text                                    // by log/slog
	besides sync.WaitGroup
)

// beside is try for a scenario that shares nothing with the others, and mostly waits.
func beside(name string, scenario func() []any) { besides.Go(func() { try(name, scenario) }) }

// try prints the outcome of one scenario on one line.
func try(name string, scenario func() []any) {
	if !only.MatchString(name) {
		return
	}
	// Nothing else ends this program if its test times out.
	defer time.AfterFunc(4*patience, func() { panic("stuck in scenario " + name) }).Stop()
	fmt.Printf("%s\t%q\n", name, outcome(scenario))
}

func outcome(scenario func() []any) (shown []string) {
	defer func() {
		if cause := recover(); cause != nil {
			shown = []string{"panic", fmt.Sprint(cause)}
		}
	}()
	return show(scenario())
}

func show(values []any) (shown []string) {
	for _, v := range values {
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
	return shown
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
	return must(nats.Connect(url, append([]nats.Option{nats.Timeout(patience), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})}, opts...)...))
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

// comes polls for up to d for a state that no event announces.
func comes(d time.Duration, reached func() bool) bool {
	for deadline := time.Now().Add(d); !reached(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// briefly returns the next value of ch, or "nothing" if none comes within brief.
func briefly[T any](ch <-chan T) any {
	select {
	case v := <-ch:
		return v
	case <-time.After(brief):
		return "nothing"
	}
}

// started runs f, and returns a channel for its result.
func started[T any](f func() T) <-chan T {
	ch := make(chan T, 1)
	go func() { ch <- f() }()
	return ch
}
