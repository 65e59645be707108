//go:build node && !js

// Package browser_test runs the client as js/wasm in Node.js, which has the WebSocket
// of a browser from release 20.10. This file starts the servers and Node.js, and
// client_js_test.go runs inside. Use -tags node.
package browser_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func TestClientInNode(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "client.wasm")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-o", binary)
	build.Env = append(os.Environ(), "GOOS=js", "GOARCH=wasm")
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
	goRoot, err := exec.CommandContext(t.Context(), "go", "env", "GOROOT").Output()
	require.NoError(t, err)

	ca := hawsertest.NewAuthority(t)
	plain := hawsertest.NewServer(t, hawsertest.WebSocket(), hawsertest.JetStream())
	secure := hawsertest.NewServer(t, hawsertest.WebSocket(), hawsertest.TLS(ca.Issue()), hawsertest.UserInfo("u", "p"))
	untrusted := hawsertest.NewServer(t, hawsertest.WebSocket(), hawsertest.TLS(hawsertest.NewAuthority(t).Issue()))
	small := hawsertest.NewServer(t, hawsertest.WebSocket(), hawsertest.Config("max_payload: 1000"))
	proxy := hawsertest.NewProxy(t, plain.WebSocketURL())
	frozen := hawsertest.NewServer(t, hawsertest.WebSocket())
	require.NoError(t, frozen.Freeze())

	control := testkit.Connect(t, plain.URL())
	for subject, fault := range map[string]func(){"proxy.cut": proxy.Cut, "proxy.stall": func() { proxy.Stall(hawsertest.Both) }, "proxy.resume": proxy.Resume} {
		_, err := control.Subscribe(subject, func(m *hawser.Msg) {
			fault()
			_ = m.Respond(nil) // or else the request fails its test
		})
		require.NoError(t, err)
	}
	require.NoError(t, control.Flush())

	runner := filepath.Join(strings.TrimSpace(string(goRoot)), "lib", "wasm", "wasm_exec_node.js")
	node := exec.CommandContext(t.Context(), "node", "--experimental-websocket", "--stack-size=8192", runner, binary, "-test.v", "-test.timeout=3m")
	node.Env = []string{
		"NODE_EXTRA_CA_CERTS=" + ca.CAFile(), "TCP=" + plain.URL(), "PLAIN=" + plain.WebSocketURL(), "SECURE=" + secure.WebSocketURL(),
		"UNTRUSTED=" + untrusted.WebSocketURL(), "SMALL=" + small.WebSocketURL(), "PROXY=" + proxy.URL(), "FROZEN=" + frozen.WebSocketURL(),
	}
	out, err = node.CombinedOutput()
	t.Logf("%s", out)
	require.NoError(t, err)
	require.Contains(t, string(out), "--- PASS")
}
