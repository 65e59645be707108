package api

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
)

const (
	// A leader contacts its followers each second, but skips the beat that follows a write.
	// So those of a healthy stream are silent for up to two seconds, and a busy machine adds some.
	healthySilence = 2500 * time.Millisecond

	// The pause between two questions doubles within these bounds.
	minReadyPause, maxReadyPause = 10 * time.Millisecond, 160 * time.Millisecond
	// firstReadyTimeout doubles for each question that gets no answer, as in an election.
	firstReadyTimeout = 500 * time.Millisecond
)

// Ready is jetstream.Ready. noLeader is the error of a stream without a leader or a quorum.
func (c *Client) Ready(ctx context.Context, streams []string, noLeader error) error {
	switch {
	case c.Conn.Context().Err() != nil:
		return core.ErrConnectionClosed
	case !c.Conn.Link().Up:
		return core.ErrDisconnected
	}
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(c.Timeout)
	}
	ctx, cancel := c.Bound(ctx)
	defer cancel()
	if len(streams) == 0 {
		return c.Conn.RoundTrip(ctx)
	}
	probe := readyProbe{client: c.Unreported(), began: time.Now(), deadline: deadline, noLeader: noLeader}
	errs := make([]error, len(streams))
	var probes sync.WaitGroup
	for i, name := range streams {
		probes.Go(func() {
			if err := probe.awaitQuorum(ctx, name); err != nil {
				errs[i] = fmt.Errorf("stream %q: %w", name, err)
			}
		})
	}
	probes.Wait()
	return errors.Join(errs...)
}

// A readyProbe is one call of Ready.
type readyProbe struct {
	client          *Client
	began, deadline time.Time
	noLeader        error
}

type replicaReport struct {
	Config struct {
		Name     string
		Replicas int `json:"num_replicas"`
	}
	Cluster Cluster
}

// awaitQuorum asks until the stream's leader shows a quorum, or another question is of no use.
func (p *readyProbe) awaitQuorum(ctx context.Context, stream string) error {
	c := p.client
	timeout := firstReadyTimeout + 2*c.Conn.Link().RTT
	for pause := minReadyPause; ; pause = min(2*pause, maxReadyPause) {
		asked := time.Now()
		attempt, cancel := c.WithReplyTimeout(ctx, timeout)
		report, err := Call[replicaReport](attempt, c, EndpointStreamInfo+stream, struct{}{})
		cancel()
		switch {
		case err == nil && report.Config.Name == "":
			return c.Err.InvalidJetStreamResponse
		case err == nil && p.showsQuorum(report, asked):
			return nil
		case err == nil:
		case errors.Is(err, context.DeadlineExceeded):
			timeout *= 2
		case err == core.ErrNoResponders:
			return c.Err.JetStreamNotEnabled
		case !c.Err.HasCode(err, CodeUnavailable):
			return err
		}
		switch err := c.Sleep(ctx, pause); {
		case !c.Conn.Link().Up && err != core.ErrConnectionClosed:
			return core.ErrDisconnected
		case errors.Is(err, context.DeadlineExceeded):
			return fmt.Errorf("%w: %w", p.noLeader, err)
		case err != nil:
			return err
		}
	}
}

// showsQuorum wants a majority to have answered the leader since the probe began, since a
// leader stays in office for seconds after its followers have died. If the deadline is too
// near for a healthy stream to show that, an answer from as much earlier will do.
func (p *readyProbe) showsQuorum(report *replicaReport, asked time.Time) bool {
	cluster := &report.Cluster
	if !cluster.IsFromLeader() || cluster.IsAlone(report.Config.Replicas) {
		return false
	}
	needed := healthySilence + 2*time.Since(asked) // the next two questions take as long as this one
	lacking := max(needed-p.deadline.Sub(p.began), 0)
	return cluster.QuorumAge() <= asked.Sub(p.began)+lacking
}
