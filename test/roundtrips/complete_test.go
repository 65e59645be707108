package roundtrips

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	nats "github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/roundtrip"
	"github.com/hawser/hawser/jetstream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// withoutRequest has the methods that send nothing, and so count as 0. Those that hand out
// results, such as a lister's channel, are counted with the call that has asked for them.
var withoutRequest = map[string]string{
	"jetstream.JetStream":              "Conn Options PublishAsyncPending",
	"jetstream.Stream":                 "CachedInfo",
	"jetstream.Consumer":               "CachedInfo",
	"jetstream.PushConsumer":           "CachedInfo",
	"jetstream.Msg":                    "Data Headers Metadata Reply Subject",
	"jetstream.MessageBatch":           "Error Messages",
	"jetstream.PubAckFuture":           "Err Msg Ok",
	"jetstream.StreamInfoLister":       "Err Info",
	"jetstream.StreamNameLister":       "Err Name",
	"jetstream.ConsumerInfoLister":     "Err Info",
	"jetstream.ConsumerNameLister":     "Err Name",
	"jetstream.KeyValue":               "Bucket",
	"jetstream.KeyValueEntry":          "Bucket Created Delta Key Operation Revision Value",
	"jetstream.KeyValueStatus":         "BackingStore Bucket Bytes Config History IsCompressed LimitMarkerTTL Metadata TTL Values",
	"jetstream.KeyValueLister":         "Error Status",
	"jetstream.KeyValueNamesLister":    "Error Name",
	"jetstream.KeyLister":              "Keys",
	"jetstream.KeyWatcher":             "Updates",
	"jetstream.ObjectResult":           "Error Info",
	"jetstream.ObjectStoreStatus":      "BackingStore Bucket Description IsCompressed Metadata Replicas Sealed Size Storage TTL",
	"jetstream.ObjectStoresLister":     "Error Status",
	"jetstream.ObjectStoreNamesLister": "Error Name",
	"jetstream.ObjectWatcher":          "Updates",

	"older.JetStreamContext":  "PublishAsyncPending",
	"older.PubAckFuture":      "Err Msg Ok",
	"older.MessageBatch":      "Done Error Messages",
	"older.KeyValue":          "Bucket",
	"older.KeyValueEntry":     "Bucket Created Delta Key Operation Revision Value",
	"older.KeyValueStatus":    "BackingStore Bucket Bytes Config History IsCompressed TTL Values",
	"older.KeyLister":         "Error Keys",
	"older.KeyWatcher":        "Context Error Updates",
	"older.ObjectResult":      "Error Info",
	"older.ObjectStoreStatus": "BackingStore Bucket Description IsCompressed Metadata Replicas Sealed Size Storage TTL",
	"older.ObjectWatcher":     "Updates",
}

func TestEveryCallIsInTheTable(t *testing.T) {
	counted := map[string]bool{}
	for row := range roundtrip.ReadTable(t, "table.txt") {
		name, _, _ := strings.Cut(row, ",")
		counted[name] = true
	}
	all := map[string]bool{}
	addMethods(all, reflect.TypeFor[jetstream.JetStream]())
	addMethods(all, reflect.TypeFor[nats.JetStreamContext]())
	addMethods(all, reflect.TypeFor[nats.MessageBatch]())
	addDeclared(t, all, "jetstream", "../../jetstream/*.go", "context.Context", "Consumer")
	addDeclared(t, all, "older", "../../js_*.go", "context.Context", "...AckOpt", "...PullOpt")

	for owner, methods := range withoutRequest {
		for method := range strings.FieldsSeq(methods) {
			name := owner + "." + method
			assert.True(t, all[name], "withoutRequest has %s, which is no call", name)
			assert.False(t, counted[name], "%s is in both withoutRequest and the table", name)
			counted[name] = true
		}
	}
	counted["jetstream.FenceOf"] = true // these two only use a context's values
	counted["jetstream.WithObjectProgress"] = true
	for name := range all {
		assert.True(t, counted[name], "%s needs a call and a row in table.txt, or a place in withoutRequest", name)
	}
}

var faces = map[string]string{
	reflect.TypeFor[jetstream.JetStream]().PkgPath(): "jetstream",
	reflect.TypeFor[nats.Conn]().PkgPath():           "older",
}

// addMethods adds the methods of an interface, and of all interfaces that they lead to.
func addMethods(all map[string]bool, typ reflect.Type) {
	for typ.Kind() == reflect.Chan || typ.Kind() == reflect.Slice {
		typ = typ.Elem()
	}
	face, ours := faces[typ.PkgPath()]
	if !ours || typ.Kind() != reflect.Interface {
		return
	}
	for method := range typ.Methods() {
		name := face + "." + typ.Name() + "." + method.Name
		if all[name] {
			return
		}
		all[name] = true
		for result := range method.Type.Outs() {
			addMethods(all, result)
		}
	}
}

// addDeclared adds what no interface has: the exported functions, and methods of
// exported types, whose parameters include one of the given types.
func addDeclared(t *testing.T, all map[string]bool, face, pattern string, params ...string) {
	takesOne := func(field *ast.Field) bool { return slices.Contains(params, types.ExprString(field.Type)) }
	paths := slices.DeleteFunc(must(filepath.Glob(pattern)), func(path string) bool { return strings.HasSuffix(path, "_test.go") })
	require.NotEmpty(t, paths)
	for _, path := range paths {
		for _, decl := range must(parser.ParseFile(token.NewFileSet(), path, nil, 0)).Decls {
			f, isFunc := decl.(*ast.FuncDecl)
			if !isFunc || !f.Name.IsExported() || !slices.ContainsFunc(f.Type.Params.List, takesOne) || makesOption(f) {
				continue
			}
			name := f.Name.Name
			if f.Recv != nil {
				owner, _, _ := strings.Cut(strings.TrimPrefix(types.ExprString(f.Recv.List[0].Type), "*"), "[")
				name = owner + "." + name
			}
			if token.IsExported(name) {
				all[face+"."+name] = true
			}
		}
	}
}

func makesOption(f *ast.FuncDecl) bool {
	return f.Type.Results.NumFields() == 1 && strings.HasSuffix(types.ExprString(f.Type.Results.List[0].Type), "Opt")
}
