package hawsertest

import (
	"errors"
	"fmt"
	"slices"
)

var errTooFew = errors.New("too few servers are in service")

// checkReady returns the first reason why nodes, out of size, are not yet a cluster.
func checkReady(nodes []*node, size int) error {
	if len(nodes) == 0 {
		return fmt.Errorf("%w: none of %d", errTooFew, size)
	}
	var all, jetStream []*report
	for _, nd := range nodes {
		r, err := nd.report()
		if err != nil {
			return err
		}
		all = append(all, r)
		if !r.jsz.Disabled {
			jetStream = append(jetStream, r)
		}
	}
	if len(jetStream) > 0 && len(nodes) <= size/2 {
		return fmt.Errorf("%w: %d of %d cannot elect a JetStream leader", errTooFew, len(nodes), size)
	}
	if err := errors.Join(checkRoutes(all), checkJetStream(jetStream)); err != nil {
		return err
	}
	for _, nd := range nodes {
		if err := nd.checkHealth(); err != nil {
			return err
		}
	}
	return nil
}

func checkRoutes(reports []*report) error {
	for _, from := range reports {
		for _, to := range reports {
			if from == to {
				continue
			}
			if have, want := from.pooledRoutes(to), max(1, from.varz.Cluster.PoolSize); have < want {
				return fmt.Errorf("%s has %d of %d routes to %s", from.name, have, want, to.name)
			}
			if !from.jsz.Disabled && !from.hasSentStats(to) {
				return fmt.Errorf("%s has not introduced itself to %s", from.name, to.name)
			}
		}
	}
	return nil
}

// pooledRoutes counts the connections to peer that accounts are spread over.
// Until all are up, some accounts cannot reach it.
func (r *report) pooledRoutes(peer *report) (n int) {
	for _, route := range r.routez.Routes {
		if route.RemoteID == peer.varz.ID && route.Account == "" {
			n++
		}
	}
	return n
}

// hasSentStats reports whether r has sent peer its capacity. A leader places no
// replica on a server that has not, even one that is up to date.
func (r *report) hasSentStats(peer *report) bool {
	sent, _ := r.interestOf(peer, "$SYS.SERVER.*.STATSZ")
	return sent > 0
}

// seesLeading reports whether peer has taken up the work of a meta leader. From its
// election until then, it drops requests.
func (r *report) seesLeading(peer *report) bool {
	_, subscribed := r.interestOf(peer, "$SYS.JSC.STREAM.ASSIGNMENT.RESULT")
	return subscribed
}

// interestOf returns how many messages r has sent for peer's subscription to subject, and whether there is one.
func (r *report) interestOf(peer *report, subject string) (sent int, subscribed bool) {
	for _, route := range r.routez.Routes {
		for _, sub := range route.Subs {
			if route.RemoteID == peer.varz.ID && sub.Subject == subject {
				sent += sub.Msgs
				subscribed = true
			}
		}
	}
	return sent, subscribed
}

func checkJetStream(reports []*report) error {
	if len(reports) == 0 {
		return nil
	}
	i := slices.IndexFunc(reports, func(r *report) bool { return r.jsz.Meta.Leader == r.name })
	if i < 0 {
		return errors.New("JetStream has no meta leader")
	}
	leader := reports[i]
	for _, r := range reports {
		caughtUp := r == leader || slices.Contains(leader.jsz.Meta.Replicas, replicaReport{Name: r.name, Current: true})
		if r.jsz.Meta.Leader != leader.name || !caughtUp {
			return fmt.Errorf("%s has not caught up with the meta leader %s", r.name, leader.name)
		}
		if r != leader && !r.seesLeading(leader) {
			return fmt.Errorf("%s is elected meta leader, and has yet to take over", leader.name)
		}
	}
	return nil
}
