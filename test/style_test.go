package test

import (
	"bytes"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRootStaysSmall(t *testing.T) {
	const maxFiles, maxLines = 55, 500
	files := must(filepath.Glob("../*.go"))
	require.NotEmpty(t, files)
	assert.LessOrEqual(t, len(files), maxFiles)
	for _, file := range files {
		assert.LessOrEqual(t, bytes.Count(must(os.ReadFile(file)), []byte("\n")), maxLines, file)
	}
}

func TestEachStatementHasItsOwnLine(t *testing.T) {
	files := token.NewFileSet()
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			if fault := styleFault(node); fault != "" {
				t.Errorf("%s: %s", files.Position(node.Pos()), fault)
			}
		}
		return nil
	})
	require.NoError(t, err)
}

func TestStyleCheckFindsHiddenStatements(t *testing.T) {
	for statement, allowed := range map[string]bool{
		"if v := f(); v {}":                   true,
		"if v, err = f(); err != nil {}":      true,
		"if v, ok = m[k]; ok {}":              true,
		"if j.keyErr = f(); v {}":             true,
		"a, b = b, a":                         true,
		"a, b, c = f()":                       true,
		"if loaded = true; v {}":              false,
		"if n++; n > 1 {}":                    false,
		"if n += 2; n > 1 {}":                 false,
		"if f(); v {}":                        false,
		"if v, err = 1, f(); err != nil {}":   false,
		"switch v = f(); v {}":                false,
		"switch v = f(); w := v.(type) {}":    false,
		"a, b, c = 1, 2, 3":                   false,
		"if v {} else if n--; n == 0 { f() }": false,
	} {
		faults := 0
		for node := range ast.Preorder(must(parser.ParseExpr("func() {" + statement + "}"))) {
			if styleFault(node) != "" {
				faults++
			}
		}
		assert.Equal(t, allowed, faults == 0, statement)
	}
}

func styleFault(node ast.Node) string {
	var header ast.Stmt
	switch node := node.(type) {
	case *ast.IfStmt:
		header = node.Init
	case *ast.SwitchStmt:
		header = node.Init
	case *ast.TypeSwitchStmt:
		header = node.Init
	case *ast.AssignStmt:
		if node.Tok == token.ASSIGN && len(node.Rhs) >= 3 {
			return "split this assignment"
		}
	}
	if header != nil && !declaresOrChecks(header) {
		return "a header may only declare variables, or assign an error or ok"
	}
	return ""
}

var errorOrOK = regexp.MustCompile(`^(err|ok|\w+Err)$`)

func declaresOrChecks(header ast.Stmt) bool {
	assign, ok := header.(*ast.AssignStmt)
	if !ok {
		return false
	}
	if assign.Tok == token.DEFINE {
		return true
	}
	last := assign.Lhs[len(assign.Lhs)-1]
	if field, ok := last.(*ast.SelectorExpr); ok {
		last = field.Sel
	}
	name, ok := last.(*ast.Ident)
	return ok && assign.Tok == token.ASSIGN && len(assign.Rhs) == 1 && errorOrOK.MatchString(name.Name)
}
