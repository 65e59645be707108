package hawser

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
)

// The engine would take a missing error for a success.
func TestEngineHasEveryError(t *testing.T) {
	for field, value := range reflect.ValueOf(*jsErrors).Fields() {
		require.False(t, value.IsNil(), field.Name)
	}
}
