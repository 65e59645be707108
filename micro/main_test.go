package micro_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/micro"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// must returns v, and panics on an error in a step that is not under test.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var echo = micro.HandlerFunc(func(req micro.Request) {
	_ = req.Respond(req.Data()) // the caller notices
})

// rig is a server, a connection for services and one for their callers.
type rig struct {
	*testing.T
	server       *hawsertest.Server
	host, caller *testkit.Client
}

func newRig(t *testing.T, opts ...hawser.Option) *rig {
	server := hawsertest.NewServer(t)
	return &rig{t, server, testkit.Connect(t, server.URL(), opts...), testkit.Connect(t, server.URL())}
}

// watched is a service whose callbacks are recorded.
type watched struct {
	micro.Service
	errors testkit.Log[*micro.NATSError]
	done   chan struct{}
}

// start adds a service. The callbacks in config run before they are recorded.
func (r *rig) start(config micro.Config) *watched {
	r.Helper()
	w, given := &watched{done: make(chan struct{})}, config
	config.Name, config.Version = "shop", "1.0.0"
	config.ErrorHandler = func(s micro.Service, err *micro.NATSError) {
		if given.ErrorHandler != nil {
			given.ErrorHandler(s, err)
		}
		w.errors.Add(err)
	}
	config.DoneHandler = func(s micro.Service) {
		if given.DoneHandler != nil {
			given.DoneHandler(s)
		}
		close(w.done) // a second call panics
	}
	w.Service = must(micro.AddService(r.host.Conn, config))
	require.NoError(r, r.host.Flush())
	return w
}

func (r *rig) add(to micro.Group, name string, h micro.Handler, opts ...micro.EndpointOpt) {
	r.Helper()
	require.NoError(r, to.AddEndpoint(name, h, opts...))
	require.NoError(r, r.host.Flush())
}

func (r *rig) call(subject, data string) *hawser.Msg {
	r.Helper()
	reply, err := r.caller.Request(subject, []byte(data), testkit.Patience)
	require.NoError(r, err, subject)
	return reply
}

// send makes n requests, and returns once the host has read them.
func (r *rig) send(subject string, n int) (replies *testkit.Log[*hawser.Msg]) {
	r.Helper()
	inbox := hawser.NewInbox()
	replies = r.caller.Record(r, inbox)
	for range n {
		require.NoError(r, r.caller.PublishRequest(subject, inbox, []byte("sent")))
	}
	require.NoError(r, r.caller.Flush())
	require.NoError(r, r.host.Flush())
	return replies
}

// finish stops the service, and returns its final stats.
func (r *rig) finish(w *watched) []*micro.EndpointStats {
	r.Helper()
	require.NoError(r, w.Stop())
	testkit.Receive(r, w.done)
	return w.Stats().Endpoints
}

// gate is a handler that echoes once it is opened.
type gate struct {
	entered testkit.Log[micro.Request]
	open    chan struct{}
}

func newGate() *gate { return &gate{open: make(chan struct{})} }

func (g *gate) Handle(req micro.Request) {
	g.entered.Add(req)
	select {
	case <-g.open:
		echo(req)
	case <-micro.Context(req).Done():
	}
}
