//go:build unix

package jetstream_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/testkit"
)

func TestGetFileWritesIntoAPipeAndLeavesItOne(t *testing.T) {
	t.Parallel()
	r, ctx, path := newObjectRig(t), testkit.Context(t), filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	must(r.direct.PutBytes(ctx, "a", noise(1, 300<<10)))
	read := make(chan []byte, 1)
	go func() { read <- must(os.ReadFile(path)) }()

	require.NoError(t, r.direct.GetFile(ctx, "a", path))
	require.Equal(t, noise(1, 300<<10), testkit.Receive(t, read))
	require.Equal(t, fs.ModeNamedPipe, must(os.Stat(path)).Mode().Type())
}
