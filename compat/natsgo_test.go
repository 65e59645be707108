package compat_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
)

const natsgoModule = ourModule + "/natsgo"

func TestNatsgoHasTheNamesOfNatsGoAndNoOthers(t *testing.T) {
	t.Parallel()
	for _, subpackage := range append(slices.Clone(subpackages), "/encoders/builtin", "/encoders/protobuf", "/bench") {
		theirs, ours := declarations(t, theirModule+subpackage), declarations(t, natsgoModule+subpackage)
		for name, want := range theirs {
			want.shape = strings.Replace(want.shape, "(unexported) // Func", "(unexported) // Var", 1) // which is called alike
			assert.Equal(t, want.shape, strings.ReplaceAll(ours[name].shape, natsgoModule, ourModule), "%s %s", subpackage, name)
			assert.True(t, want.value == ours[name].value || slices.Contains(ownValues, name), "%s %s", subpackage, name)
		}
		for _, name := range without(slices.Collect(maps.Keys(ours)), slices.Collect(maps.Keys(theirs))) {
			assert.Contains(t, name, ".", "only fields and methods may be added")
		}
	}
}

// encodedDeliberate names the scenarios of the deprecated parts that differ.
var encodedDeliberate = map[string]claim{
	"json: errors on channels":                            {"An error of `BindSendChan`", "func(), of a subscription: false", "func(), of a subscription: true"},
	"gob: errors on channels":                             {"An error of `BindSendChan`", "func(), of a subscription: false", "func(), of a subscription: true"},
	`json decodes "\"a\\\"b\"" into *string`:              {"A JSON string", `"a\\\"b"`, `"a\"b"`},
	`registered json decodes "\"a\\\"b\"" into *string`:   {"A JSON string", `"a\\\"b"`, `"a\"b"`},
	`default decodes "3000000000" into *int32`:            {"A number too large", "-1294967296", "out of range"},
	`registered default decodes "3000000000" into *int32`: {"A number too large", "-1294967296", "out of range"},
}

func TestDeprecatedPartsBehaveAlikeOnBothClients(t *testing.T) {
	t.Parallel()
	theirs, ours := onBoth(t, func(t *testing.T, module string) map[string]string {
		return outcomes(t, "encoded", module, hawsertest.NewServer(t).URL())
	})
	require.Greater(t, len(ours), 500)
	requireAlike(t, theirs, ours, encodedDeliberate)
}
