package compat_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
)

var goSnippet = regexp.MustCompile("(?s)```go\n(.*?)```")

// What a snippet that is not a whole program may use without declaring it. The otel module
// is first, since only there can all of them be imported.
var snippetImports = []string{
	ourModule + "/otel", ourModule, ourModule + "/jetstream", ourModule + "/micro", ourModule + "/hawsertest",
	"bytes", "context", "database/sql", "encoding/json", "errors", "fmt", "io", "log", "log/slog", "net/http", "os", "os/signal", "slices",
	"strconv", "strings", "sync/atomic", "syscall", "testing", "time",
}

// snippetFrame goes around statements.
const snippetFrame = `func _(ctx context.Context, url string, nc *hawser.Conn, js jetstream.JetStream) error {
	{
%s
	}
	return nil
}`

func docPages(t *testing.T) []string {
	pages, err := filepath.Glob("../docs/*.md")
	require.NoError(t, err)
	return append(pages, "../README.md", "../CONTRIBUTING.md", "../CHANGELOG.md")
}

func readPage(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// A snippet may leave a variable unused. In all else it must compile.
func TestEveryGoSnippetInTheDocsCompiles(t *testing.T) {
	t.Parallel()
	files := token.NewFileSet()
	imports := newImporter(t, files, snippetImports...)

	checked := 0
	for _, page := range docPages(t) {
		for i, match := range goSnippet.FindAllStringSubmatch(readPage(t, page), -1) {
			source, isProgram := match[1], strings.HasPrefix(match[1], "package ")
			if !isProgram {
				if !strings.HasPrefix(source, "func ") {
					source = fmt.Sprintf(snippetFrame, source)
				}
				source = `package snippet; import ("` + strings.Join(snippetImports, `";"`) + `");` + source
			}
			file, err := parser.ParseFile(files, fmt.Sprintf("%s snippet %d", page, i+1), source, 0)
			require.NoError(t, err)
			config := types.Config{Importer: imports, Error: func(err error) {
				assert.True(t, !isProgram && strings.Contains(err.Error(), " and not used"), err)
			}}
			_, _ = config.Check("snippet", files, []*ast.File{file}, nil) // config.Error has seen each
			checked++
		}
	}
	require.Greater(t, checked, 10)
}

var (
	markdownLink = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]+))?\)`)
	heading      = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor  = regexp.MustCompile(`[^a-z0-9 -]`)
)

func TestEveryLinkInTheDocsLeadsSomewhere(t *testing.T) {
	t.Parallel()
	checked := 0
	for _, page := range docPages(t) {
		for _, link := range markdownLink.FindAllStringSubmatch(goSnippet.ReplaceAllString(readPage(t, page), ""), -1) {
			checked++
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); !assert.NoError(t, err, page) || link[2] == "" {
				continue
			}
			var anchors []string
			for _, title := range heading.FindAllStringSubmatch(readPage(t, target), -1) {
				anchors = append(anchors, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
			}
			assert.Contains(t, anchors, link[2], "%s links to %s", page, target)
		}
	}
	require.Greater(t, checked, 50)
}

var errorName = regexp.MustCompile(`^(Err[A-Z]\w+|[A-Z]\w+Error)$`)

func TestDocsExplainEveryErrorThatNatsGoLacks(t *testing.T) {
	t.Parallel()
	page, checked := readPage(t, "../docs/errors.md"), 0
	for _, subpackage := range subpackages {
		theirs := declarations(t, theirModule+subpackage)
		for name, ours := range declarations(t, ourModule+subpackage) {
			if _, shared := theirs[name]; !shared && errorName.MatchString(name) && (ours.isErr || ours.shape == "struct") {
				checked++
				assert.True(t, strings.Contains(page, name+"`"), "errors.md lacks %s", name)
			}
		}
	}
	require.Greater(t, checked, 20)
}

// referencePages are for looking things up. Every other page in docs is a topic page.
var referencePages = []string{"architecture.md", "errors.md", "formats.md", "limits.md", "migration.md", "performance.md"}

func TestDocsOnATopicHaveAnExampleAndFewTables(t *testing.T) {
	t.Parallel()
	checked := 0
	for _, page := range docPages(t) {
		if filepath.Base(filepath.Dir(page)) != "docs" || slices.Contains(referencePages, filepath.Base(page)) {
			continue
		}
		checked++
		text := readPage(t, page)
		all, inTables := len(strings.Fields(text)), 0
		for line := range strings.Lines(text) {
			if strings.HasPrefix(strings.TrimSpace(line), "|") {
				inTables += len(strings.Fields(line))
			}
		}
		t.Logf("%s: %d words, %d%% in tables", page, all, 100*inTables/all)
		assert.LessOrEqual(t, 3*inTables, all, "over a third of the words of %s are in tables", page)
		assert.True(t, goSnippet.MatchString(text), "%s has no example", page)
	}
	require.Greater(t, checked, 15)
}

var releaseHeading = regexp.MustCompile(`(?m)^## (.*)$`)

func TestDocsHeadTheChangelogWithTheVersion(t *testing.T) {
	t.Parallel()
	latest := releaseHeading.FindStringSubmatch(readPage(t, "../CHANGELOG.md"))
	require.NotNil(t, latest, "the changelog names no release")
	require.Equal(t, hawser.Version, latest[1])
}
