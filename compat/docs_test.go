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
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var goSnippet = regexp.MustCompile("(?s)```go\n(.*?)```")

// What a snippet that is not a whole program may use without declaring it.
var snippetImports = []string{
	"bytes", "context", "encoding/json", "errors", "fmt", "io", "log", "log/slog", "os", "slices", "strconv", "strings", "time",
	ourModule, ourModule + "/jetstream", ourModule + "/micro",
}

const snippetFrame = `package snippet
import (%s)
func _(ctx context.Context, url string, nc *hawser.Conn, js jetstream.JetStream) error {
	{
%s
	}
	return nil
}`

// A snippet may leave a variable unused. In all else it must compile.
func TestEveryGoSnippetInTheDocsCompiles(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob("../docs/*.md")
	require.NoError(t, err)
	files := token.NewFileSet()
	imports := newImporter(t, files, snippetImports...)

	checked := 0
	for _, page := range append(pages, "../README.md", "../CONTRIBUTING.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for i, match := range goSnippet.FindAllStringSubmatch(string(text), -1) {
			source, isProgram := match[1], strings.HasPrefix(match[1], "package ")
			if !isProgram {
				source = fmt.Sprintf(snippetFrame, `"`+strings.Join(snippetImports, `";"`)+`"`, source)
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
