package compat_test

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
)

func TestJetStreamBehavesAlikeOnACluster(t *testing.T) {
	t.Parallel()
	old := hawsertest.NewCluster(t, 3, hawsertest.JetStream(), oneAddress, hawsertest.Version("v2.10.27")).Servers()[0].URL()
	c := newClusterComparison(t, "scenarios", func(module, url string) []string {
		return []string{"cluster", map[string]string{theirModule: "1s", ourModule: "30s"}[module], url, old}
	})
	c.run("") // its scenarios run beside each other as it is

	// These are not compared, since nats.go loses messages in some. Nor do they get a second run.
	backlogs := 0
	for name, ours := range c.seen[ourModule] {
		if strings.HasPrefix(name, "backlog: ") {
			backlogs++
			assert.Equal(t, []string{`["101 messages from 3 replicas" "map[]"]`}, ours, name)
			t.Logf("%s: nats.go has %s", name, c.seen[theirModule][name])
			delete(c.seen[ourModule], name)
		}
	}
	require.Equal(t, 8, backlogs)
	require.Greater(t, len(c.seen[ourModule]), 60)

	claims := maps.Clone(deliberate)
	delete(claims, "missing key") // a cluster shows Hawser that the bucket has no mirror
	c.requireAlike(claims)
}

func TestOlderJetStreamAPIBehavesAlikeOnACluster(t *testing.T) {
	t.Parallel()
	c := newClusterComparison(t, "older", func(_, url string) []string { return []string{url} })
	// Most of the time goes on elections. So the scenarios are shared out, by the lengths of their names.
	var shares []string
	for remainder := range clusterShares {
		shares = append(shares, fmt.Sprintf("^(.{%d})*.{%d}$", clusterShares, remainder))
	}
	c.run(shares...)
	require.Greater(t, len(c.seen[ourModule]), 500)

	claims := maps.Clone(olderDeliberate)
	claims["ordered option DeliverNew"] = claim{"`OrderedConsumer`", `"new"`, `"opt_start_seq":4`}
	// Where a status overtakes the messages of its pull, nats.go drops them.
	claims["Fetch of bytes"] = claim{ours: `[[[s.a map[] 1 s.b map[] 2] ok] [[s.a map[] 3] ok]]`}
	claims["FetchBatch of bytes"] = claim{ours: `[[[s.a map[] 1 s.b map[] 2] ok] [[s.a map[] 3] ok]]`}
	c.requireAlike(claims)
	require.Contains(t, strings.Join(c.seen[ourModule]["consumer of durable"], ""), `"cluster":"3 replicas"`)
}

const (
	clusterShares = 4
	clusterReruns = 5
)

// oneAddress keeps a client on the server that it was given.
var oneAddress = hawsertest.Config("cluster { no_advertise: true }")

// A clusterComparison runs a program of scenarios on both clients, with three replicas
// of everything. Each run has an account of its own on one cluster.
type clusterComparison struct {
	t         *testing.T
	arguments func(module, url string) []string
	binaries  map[string]string // by module
	urls      []string          // of the accounts that are unused

	mu   sync.Mutex
	seen map[string]map[string][]string // by module and scenario, the outcome of each run
}

func newClusterComparison(t *testing.T, program string, arguments func(module, url string) []string) *clusterComparison {
	c := &clusterComparison{t: t, arguments: arguments, binaries: map[string]string{}, seen: map[string]map[string][]string{}}
	program = replicated(t, program)
	for _, module := range []string{theirModule, ourModule} {
		c.binaries[module], c.seen[module] = filepath.Join(t.TempDir(), "program.exe"), map[string][]string{}
		goCommand(t, append([]string{"build", "-o", c.binaries[module]}, sourcesFor(t, program, module)...)...)
	}
	const runs = 2 * (clusterShares + clusterReruns)
	var accounts string
	for i := range runs {
		accounts += fmt.Sprintf("A%d { jetstream: enabled, users: [{user: u%[1]d, password: p}] }\n", i)
	}
	server := hawsertest.NewCluster(t, 3, hawsertest.JetStream(), oneAddress, hawsertest.Config("accounts {\n"+accounts+"}")).Servers()[0]
	for i := range runs {
		c.urls = append(c.urls, fmt.Sprintf("nats://u%d:p@%s", i, server.Addr()))
	}
	return c
}

// run starts each client once for each pattern of names, all at the same time.
func (c *clusterComparison) run(patterns ...string) {
	var runs sync.WaitGroup
	for module, binary := range c.binaries {
		for _, pattern := range patterns {
			cmd := exec.CommandContext(c.t.Context(), binary, c.arguments(module, c.urls[0])...)
			cmd.Env = append(os.Environ(), "ONLY="+pattern)
			cmd.Stderr = c.t.Output()
			c.urls = c.urls[1:]
			runs.Go(func() {
				printed, err := cmd.Output()
				assert.NoError(c.t, err, module)
				c.record(module, string(printed))
			})
		}
	}
	runs.Wait()
}

var (
	// placement is the part of an info that says which servers have the replicas.
	placement = regexp.MustCompile(`"cluster":\{(?:[^{}]|\{[^{}]*\})*\}`)
	// orderedHeartbeat is 1 s in Hawser if the stream is replicated, and 5 s in nats.go.
	orderedHeartbeat = regexp.MustCompile(`("flow_control":true,(?:"headers_only":true,)?"idle_heartbeat":)[15]000000000\b`)
)

func (c *clusterComparison) record(module, printed string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, outcome := range parseOutcomes(printed) {
		if strings.HasSuffix(name, ": subjects") { // those are compared on one server
			continue
		}
		outcome = placement.ReplaceAllStringFunc(outcome, func(info string) string {
			return fmt.Sprintf(`"cluster":"%d replicas"`, 1+strings.Count(info, `"peer"`))
		})
		c.seen[module][name] = append(c.seen[module][name], orderedHeartbeat.ReplaceAllString(outcome, "${1}~"))
	}
}

// requireAlike requires that the clients have an outcome in common for each scenario, or
// the outcomes that are claimed. On a cluster a scenario has several with either client:
// a consumer that was just made may be missing from a list, or have no responders yet.
// So one that differs is run again, and only a difference that stays is a failure.
func (c *clusterComparison) requireAlike(claims map[string]claim) {
	differing := c.differing(claims)
	for i := 0; i < clusterReruns && len(differing) > 0; i++ {
		var names []string
		for _, name := range differing {
			c.t.Logf("once more, since %s", c.describe(name))
			names = append(names, regexp.QuoteMeta(name))
		}
		c.run("^(" + strings.Join(names, "|") + ")$")
		differing = c.differing(claims)
	}
	for _, name := range differing {
		c.t.Error(c.describe(name))
	}
}

func (c *clusterComparison) describe(name string) string {
	return fmt.Sprintf("%s differs\nnats.go:\n\t%s\nHawser:\n\t%s", name,
		strings.Join(c.seen[theirModule][name], "\n\t"), strings.Join(c.seen[ourModule][name], "\n\t"))
}

func (c *clusterComparison) differing(claims map[string]claim) (names []string) {
	for name, ours := range c.seen[ourModule] {
		theirs := c.seen[theirModule][name]
		agree := slices.ContainsFunc(ours, func(outcome string) bool { return slices.Contains(theirs, outcome) && completed(outcome, "") })
		if claim, isClaimed := claims[name]; isClaimed {
			agree = slices.ContainsFunc(theirs, func(outcome string) bool { return strings.Contains(outcome, claim.theirs) }) &&
				slices.ContainsFunc(ours, func(outcome string) bool { return completed(outcome, claim.ours) })
		}
		if !agree {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// completed reports whether a scenario ran to its end, with part in its outcome.
func completed(outcome, part string) bool {
	return strings.Contains(outcome, part) && !strings.Contains(outcome, "panic")
}

// replicatedConfigs are the types that have a field Replicas.
var replicatedConfigs = []string{"StreamConfig", "ConsumerConfig", "KeyValueConfig", "ObjectStoreConfig"}

// replicated returns a copy of a program in which every configuration asks for three
// replicas, unless it has a number of its own. So no scenario can forget to.
func replicated(t *testing.T, program string) (folder string) {
	sources, err := filepath.Glob(program + "/*.go")
	require.NoError(t, err)
	folder = t.TempDir()
	for _, source := range sources {
		positions := token.NewFileSet()
		file, err := parser.ParseFile(positions, source, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			if literal, ok := node.(*ast.CompositeLit); ok && lacksReplicas(literal) {
				literal.Elts = append(literal.Elts, &ast.KeyValueExpr{Key: ast.NewIdent("Replicas"), Value: &ast.BasicLit{Kind: token.INT, Value: "3"}})
			}
		}
		var text bytes.Buffer
		require.NoError(t, format.Node(&text, positions, file))
		require.NoError(t, os.WriteFile(filepath.Join(folder, filepath.Base(source)), text.Bytes(), 0o600))
	}
	return folder
}

func lacksReplicas(literal *ast.CompositeLit) bool {
	name, isImported := literal.Type.(*ast.SelectorExpr)
	return isImported && slices.Contains(replicatedConfigs, name.Sel.Name) && !slices.ContainsFunc(literal.Elts, func(element ast.Expr) bool {
		return element.(*ast.KeyValueExpr).Key.(*ast.Ident).Name == "Replicas"
	})
}
