package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nkeys"

	nats "github.com/hawser/hawser"
)

func handshakes(servers) {
	pasted := `,"server_id":"` + must(must(nkeys.CreateServer()).PublicKey()) + `"`
	for name, fields := range map[string]string{"bare": "", "old": pasted + `,"version":"2.10.4"`, "new": pasted + `,"version":"2.12.1"`} {
		beside("mock with one PONG: "+name, func() []any {
			nc := connect(mock(func(p peer) {
				p.accept(fields)
				p.until("SUB")
				p.send("MSG a 1 2\r\nhi")
				p.until("never")
			}))
			defer nc.Close()
			return results(must(nc.SubscribeSync("a")).NextMsg(patience))
		})
	}
	beside("hang-up after the TLS handshake", func() []any {
		issuer := httptest.NewTLSServer(nil)
		defer issuer.Close()
		url := mock(func(p peer) {
			p.send(`INFO {"tls_required":true}`)
			check(tls.Server(p.Conn, issuer.TLS).Handshake())
		})
		return results(errors.Is(errOf(nats.Connect(url, nats.Secure(&tls.Config{InsecureSkipVerify: true}))), nats.ErrTLS))
	})
	beside("refused credentials", func() []any {
		url := mock(func(p peer) {
			p.send("INFO {}")
			p.until("PING")
			p.send("-ERR 'Authorization Violation'")
		})
		err := errOf(nats.Connect(url))
		return results(err.Error(), errors.Is(err, nats.ErrAuthorization))
	})
	beside("server that returns", func() []any {
		other := strings.TrimPrefix(mock(func(peer) {}), "nats://")
		var discoveries atomic.Int32
		closed := make(chan struct{})
		nc := connect(mock(func(p peer) {
			p.accept("")
			p.until("PING")
			for _, urls := range []string{`","` + other, "", `","` + other} {
				p.send(`INFO {"connect_urls":["` + p.LocalAddr().String() + urls + `"]}`)
			}
			p.send("PONG")
			p.serve()
		}), nats.DiscoveredServersHandler(func(*nats.Conn) { discoveries.Add(1) }), nats.ClosedHandler(func(*nats.Conn) { close(closed) }))
		check(nc.Flush())
		known := len(nc.DiscoveredServers())
		nc.Close()
		<-closed
		return results(known, discoveries.Load())
	})
	beside("custom dial that hangs", func() []any {
		return results(briefly(started(func() bool {
			return errOf(nats.Connect(mock(func(peer) {}), nats.SetCustomDialer(stuckDialer{}), nats.Timeout(time.Millisecond))) != nil
		})))
	})
}

type stuckDialer struct{}

func (stuckDialer) Dial(string, string) (net.Conn, error) { select {} }

func settings(s servers) {
	beside("tcp URL", func() []any {
		nc := connect(strings.Replace(s.plain, "nats://", "tcp://", 1))
		defer nc.Close()
		return results(nc.ConnectedUrl()[:6], nc.Opts.Dialer != nil && nc.Opts.Dialer.Timeout == patience)
	})
	beside("list with a space", func() []any {
		g := new(gate)
		g.refuses.Store(true)
		_ = errOf(nats.Connect(s.plain+" "+s.old, nats.SetCustomDialer(g), nats.SkipHostLookup())) // the gate lets nothing through
		return results(g.dials.Load())
	})
	beside("no limit on pings", func() []any {
		nc := connect(s.plain, nats.MaxPingsOutstanding(-1), nats.PingInterval(10*time.Millisecond), nats.NoReconnect())
		defer nc.Close()
		return results(comes(time.Second, nc.IsClosed))
	})
	beside("credentials files", func() (all []any) {
		home := must(os.MkdirTemp("", "home"))
		defer os.RemoveAll(home)
		check(errors.Join(os.Setenv("HOME", home), os.Setenv("USERPROFILE", home)))
		const block = "-----BEGIN %[1]s-----\n%[2]s\n------END %[1]s------\n"
		creds := fmt.Sprintf(block, "NATS USER JWT", "eyJ0eXAiOiJKV1QifQ.e30.c2ln") + fmt.Sprintf(block, "USER NKEY SEED", must(must(nkeys.CreateUser()).Seed()))
		check(os.WriteFile(filepath.Join(home, "u.creds"), []byte(creds), 0o600))
		for _, path := range []string{"~/u.creds", "$HOME/u.creds", "${HOME}/u.creds", "~/none.creds"} {
			nc, err := nats.Connect(s.plain, nats.UserCredentials(path, filepath.Join(home, "u.creds")))
			all = append(all, err == nil)
			nc.Close()
		}
		return all
	})
	beside("empty credentials", func() []any {
		file := must(os.CreateTemp("", "*.creds"))
		defer os.Remove(file.Name())
		check(file.Close())
		return results(strings.Contains(fmt.Sprint(errOf(nats.Connect(s.plain, nats.UserCredentials(file.Name())))), file.Name()))
	})
	beside("needless option", func() []any {
		nc := connect(s.restricted, nats.PermissionErrOnSubscribe(false))
		defer nc.Close()
		return results(errOf(must(nc.SubscribeSync("forbidden")).NextMsg(brief)))
	})
	beside("error without a handler", func() []any {
		nc := must(nats.Connect(s.restricted, nats.Name("unheard")))
		defer nc.Close()
		check(nc.Publish("forbidden", nil))
		return results(comes(brief, func() bool { return logged.has("unheard") }))
	})
	beside("many empty messages", func() []any {
		nc := connect(s.plain)
		defer nc.Close()
		sub := must(nc.SubscribeSync("empty"))
		check(sub.SetPendingLimits(-1, 1<<10))
		for range 20_000 {
			check(nc.Publish("empty", nil))
		}
		check(nc.FlushTimeout(patience))
		return results(must(sub.Dropped()) > 0)
	})
}

func linkFaults(s servers) {
	beside("first retry", func() []any {
		g := new(gate)
		nc := connect(s.plain, nats.SetCustomDialer(g), nats.ReconnectWait(time.Hour))
		defer nc.Close()
		g.hangUp()
		return results(nats.GetDefaultOptions().MaxReconnect, comes(brief, func() bool { return g.dials.Load() > 1 }))
	})
	beside("explicit limit on retries", func() []any {
		const attempts, wait = 3, 500 * time.Millisecond
		g := new(gate)
		nc := connect(s.plain, nats.SetCustomDialer(g), nats.MaxReconnects(attempts), nats.ReconnectWait(wait))
		start := time.Now()
		g.hangUp()
		return results(comes(patience, nc.IsClosed), time.Since(start) >= attempts*wait)
	})
	beside("unknown -ERR", func() []any {
		nc := connect(mock(func(p peer) {
			p.accept("")
			p.until("PING")
			p.send("-ERR 'Odd'\r\nPONG")
			p.serve()
		}))
		defer nc.Close()
		return results(nc.Flush())
	})
	beside("count of reconnects", func() []any {
		var links atomic.Int32
		back := make(chan struct{})
		nc := connect(mock(func(p peer) {
			switch links.Add(1) {
			case 1:
				p.accept("")
			case 2: // it hangs up before its greeting
			default:
				p.accept("")
				p.serve()
			}
		}), nats.ReconnectWait(time.Millisecond), nats.ReconnectHandler(func(*nats.Conn) { close(back) }))
		defer nc.Close()
		<-back
		return results(nc.Stats().Reconnects)
	})
	beside("full queue in an outage", func() (all []any) {
		site := newSite(s.plain, nats.ReconnectBufSize(100))
		defer site.close()
		site.outage(func() { all = results(site.nc.Publish("a", make([]byte, 500)), fmt.Sprint(site.nc.Publish("a", nil))) })
		return all
	})
	atSite("last error after an outage", s.plain, func(s *site) []any {
		s.outage(func() {})
		return results(s.nc.Publish("a", nil), s.nc.Flush(), s.nc.LastError())
	})
	beside("lame duck", func() []any {
		lame := mock(func(p peer) {
			p.accept("")
			p.send(`INFO {"ldm":true}`)
			p.serve()
		})
		nc := connect(lame+","+s.plain, nats.DontRandomize())
		defer nc.Close()
		return results(comes(brief, func() bool { return nc.ConnectedUrl() == s.plain }))
	})
	atSite("status channel that the program closes", s.plain, func(s *site) []any {
		removed, left := s.nc.StatusChanged(), s.nc.StatusChanged()
		close(removed)
		close(left)
		s.nc.RemoveStatusListener(removed)
		s.outage(func() {})
		return results(s.nc.Flush())
	})
	atSite("lost link", s.plain, func(s *site) []any {
		s.outage(func() {})
		return results(s.receivesError("EOF"))
	})
	atSite("write error", s.plain, func(s *site) []any {
		s.failsOnce.Store(true)
		check(s.nc.Publish("a", nil))
		return results(comes(brief, func() bool { return s.dials.Load() > 1 }))
	})
	atSite("half-open link", s.plain, func(s *site) []any {
		s.mute()
		check(s.nc.Publish("a", nil))
		return results(comes(12*time.Second+brief, func() bool { return s.dials.Load() > 1 }))
	})
	atSite("status during a reconnect", s.plain, func(s *site) []any {
		seen := s.nc.StatusChanged(nats.CONNECTING)
		s.outage(func() {})
		return results(len(seen) > 0)
	})
	for name, end := range map[string]func(*nats.Conn){"Close": (*nats.Conn).Close, "ForceReconnect": func(nc *nats.Conn) { check(nc.ForceReconnect()) }} {
		atSite("confirmation before "+name, s.plain, func(s *site) []any {
			s.mute()
			s.refuses.Store(true)
			check(s.nc.Publish("a", nil))
			end(s.nc)
			return results(s.has("PING"))
		})
	}
	atSite("request that is given up in an outage", s.plain, func(s *site) []any {
		s.outage(func() { _ = errOf(s.nc.Request("withdrawn", nil, time.Millisecond)) }) // it times out
		return results(s.nc.FlushTimeout(patience), s.has("PUB withdrawn"))
	})
	atSite("pending limit beside a handler", s.plain, func(s *site) []any {
		entered, done := make(chan struct{}, 3), make(chan struct{})
		defer close(done)
		sub := must(s.nc.Subscribe(s.name, func(*nats.Msg) {
			entered <- struct{}{}
			<-done
		}))
		check(errors.Join(sub.SetPendingLimits(1, -1), s.nc.Publish(s.name, nil)))
		<-entered
		check(errors.Join(s.nc.Publish(s.name, nil), s.nc.FlushTimeout(patience)))
		return results(must(sub.Dropped()))
	})
	atSite("drain in an outage", s.plain, func(s *site) []any {
		s.hangUp()
		comes(patience, s.nc.IsReconnecting)
		check(s.nc.Publish("a", nil))
		return results(s.nc.Drain(), s.nc.IsClosed())
	})
}
