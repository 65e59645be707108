package compat_test

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	theirModule = "github.com/nats-io/nats.go"
	ourModule   = "github.com/hawser/hawser"
)

var subpackages = []string{"", "/jetstream", "/micro"}

// What Hawser leaves out of nats.go's root package: EncodedConn with
// its channels, and the states of the parser.
var (
	leftOutFiles = []string{"enc.go", "netchan.go", "parser.go"}
	leftOutNames = regexp.MustCompile(`^(\w+_ERR|STALE_CONNECTION|DefaultOptions|ErrChanArg)$`)
	// This lies in such a file, and stays.
	keptNames = []string{"MAX_CONTROL_LINE_SIZE"}
	// These constants describe the library itself.
	ownValues = []string{"Version", "DefaultMaxReconnect"}
)

func goCommand(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	require.NoError(t, err)
	return strings.TrimSpace(string(out))
}

// A declaration is one exported name, field or method.
type declaration struct {
	shape string // all that a program can depend on
	file  string
	value string // of a constant
	isErr bool   // a variable that holds an error
}

// newImporter can import the given packages and their dependencies.
func newImporter(t *testing.T, files *token.FileSet, paths ...string) types.Importer {
	module := "."
	if paths[0] == ourModule+"/otel" {
		module = "../otel"
	}
	exports := map[string]string{}
	for line := range strings.Lines(goCommand(t, append([]string{"list", "-C", module, "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...)) {
		name, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[name] = file
	}
	return importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
}

func declarations(t *testing.T, path string) map[string]declaration {
	files := token.NewFileSet()
	pkg, err := newImporter(t, files, path).Import(path)
	require.NoError(t, err)

	all := map[string]declaration{}
	add := func(name string, obj types.Object, shape string) {
		if !obj.Exported() {
			return
		}
		d := declaration{shape: shape, file: filepath.Base(files.Position(obj.Pos()).Filename)}
		switch obj := obj.(type) {
		case *types.Const:
			d.value = obj.Val().ExactString()
		case *types.Var:
			d.isErr = !obj.IsField() && types.Implements(obj.Type(), types.Universe.Lookup("error").Type().Underlying().(*types.Interface))
		}
		all[name] = d
	}
	for _, name := range pkg.Scope().Names() {
		obj := pkg.Scope().Lookup(name)
		if _, isType := obj.(*types.TypeName); !isType || !obj.Exported() {
			add(name, obj, spell(obj.Type())+remark(true, strings.TrimPrefix(fmt.Sprintf("%T", obj), "*types.")))
			continue
		}
		add(name, obj, spell(obj.Type().Underlying()))
		if fields, ok := obj.Type().Underlying().(*types.Struct); ok {
			for i := range fields.NumFields() {
				f, tag := fields.Field(i), fields.Tag(i)
				if path == theirModule && name+"."+f.Name() == "Conn.Statistics" {
					// Ours must have this tag, or logging a Conn as JSON races with traffic. No
					// program can notice: marshalling a Conn fails in both, on the functions in Opts.
					tag = `json:"-"`
				}
				add(name+"."+f.Name(), f, spell(f.Type())+" "+tag+remark(f.Embedded(), "embedded"))
			}
		}
		for _, receiver := range []types.Type{types.NewPointer(obj.Type()), obj.Type()} {
			for m := range types.NewMethodSet(receiver).Methods() {
				_, byPointer := receiver.(*types.Pointer)
				add(name+"."+m.Obj().Name(), m.Obj(), spell(m.Type())+remark(byPointer, "on a pointer"))
			}
		}
	}
	return all
}

func remark(applies bool, text string) string {
	if !applies {
		return ""
	}
	return " // " + text
}

// spell writes a type without what no program can see: parameter names, and the
// names of unexported types and methods. Fields are compared one by one.
func spell(t types.Type) string {
	list := func(vars *types.Tuple) (parts []string) {
		for v := range vars.Variables() {
			parts = append(parts, spell(v.Type()))
		}
		return parts
	}
	switch t := types.Unalias(t).(type) {
	case *types.Struct:
		return "struct"
	case *types.Signature:
		params := list(t.Params())
		if last := len(params) - 1; t.Variadic() {
			params[last] = "..." + strings.TrimPrefix(params[last], "[]")
		}
		return strings.TrimSuffix(fmt.Sprintf("func(%s) (%s)", strings.Join(params, ", "), strings.Join(list(t.Results()), ", ")), " ()")
	case *types.Pointer:
		return "*" + spell(t.Elem())
	case *types.Interface:
		var methods []string
		for m := range t.Methods() {
			if m.Exported() {
				methods = append(methods, m.Name())
			}
		}
		return fmt.Sprint("interface", methods)
	case *types.Named:
		if t.Obj().Pkg() != nil && !t.Obj().Exported() {
			return "unexported"
		}
	}
	return types.TypeString(t, func(p *types.Package) string { return strings.Replace(p.Path(), theirModule, ourModule, 1) })
}

func isLeftOut(root map[string]declaration, name string) bool {
	owner, _, isMember := strings.Cut(name, ".")
	switch {
	case slices.Contains(keptNames, name) || slices.Contains(keptNames, owner):
		return false
	case isMember && isLeftOut(root, owner):
		return true
	}
	return slices.Contains(leftOutFiles, root[name].file) || leftOutNames.MatchString(name)
}

func TestExportedAPIIsThatOfNatsGo(t *testing.T) {
	t.Parallel()
	var sentinels []string
	compared := 0
	for i, subpackage := range subpackages {
		theirs, ours := declarations(t, theirModule+subpackage), declarations(t, ourModule+subpackage)
		for name, want := range theirs {
			got, exists := ours[name]
			if subpackage == "" && isLeftOut(theirs, name) {
				assert.False(t, exists, "%s is to stay free", name)
				continue
			}
			compared++
			if !assert.True(t, exists, "%s %s is missing", subpackage, name) {
				continue
			}
			assert.Equal(t, want.shape, got.shape, "%s %s", subpackage, name)
			assert.Equal(t, slices.Contains(ownValues, name), want.value != got.value, "%s %s is %s, and ours %s", subpackage, name, want.value, got.value)
			if want.isErr {
				sentinels = append(sentinels, fmt.Sprintf("check(%q, theirs%d.%[1]s, ours%[2]d.%[1]s)", name, i))
			}
		}
	}
	t.Logf("%d declarations, of which %d are sentinel errors", compared, len(sentinels))
	require.Greater(t, len(sentinels), 100)
	require.Empty(t, differingTexts(t, sentinels))
}

// differingTexts runs the checks in a program, since go/types knows no values of variables.
func differingTexts(t *testing.T, checks []string) string {
	source := "package main\nimport \"fmt\"\n"
	for i, subpackage := range subpackages {
		source += fmt.Sprintf("import (theirs%d %q; ours%[1]d %[3]q)\n", i, theirModule+subpackage, ourModule+subpackage)
	}
	source += `func check(name string, theirs, ours error) {
		if theirs.Error() != ours.Error() { fmt.Printf("%s is %q, and ours %q\n", name, theirs, ours) }
	}
	func main() {` + strings.Join(checks, "\n") + "}"
	file := filepath.Join(t.TempDir(), "main.go")
	require.NoError(t, os.WriteFile(file, []byte(source), 0o600))
	return goCommand(t, "run", file)
}
