package test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
)

func TestAListOnAChannelReportsThatItFailed(t *testing.T) {
	r := newStreamRig(t, "", permissions(`publish: {deny: "$JS.API.STREAM.NAMES"}`))
	for name := range r.js().StreamNames() {
		t.Error("listed", name)
	}
	require.ErrorIs(t, r.AwaitError(t, hawser.ErrIncompleteList).Err, hawser.ErrPermissionViolation)
}

func TestAKeyListerThatIsCutShortNotifiesWhoeverListens(t *testing.T) {
	for _, asks := range []bool{true, false} {
		t.Run(fmt.Sprint("asks=", asks), func(t *testing.T) {
			r := newStreamRig(t, "")
			kv := must(r.js().CreateKeyValue(&hawser.KeyValueConfig{Bucket: "B"}))
			for i := range 600 { // more than its channel holds
				must(kv.Put(fmt.Sprint(i), nil))
			}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			lister := must(kv.ListKeys(hawser.Context(ctx)))
			if asks {
				failed := lister.Error()
				cancel()
				require.ErrorIs(t, testkit.Receive(t, failed), context.Canceled)
				require.Empty(t, r.Finish(t))
			} else {
				require.NoError(t, r.Shutdown(testkit.Context(t)))
				r.AwaitError(t, hawser.ErrIncompleteList)
			}
		})
	}
}

func TestAnAsyncPublishThatNobodyWatchesIsHandedBack(t *testing.T) {
	r := newStreamRig(t, "")
	must(r.js().PublishAsync("s.a", numbered(7, 0), hawser.ExpectLastSequence(9)))
	loss := testkit.AwaitType[*hawser.LossError](t, r.Client)
	require.ErrorContains(t, loss, "wrong last sequence")
	require.Equal(t, []int{7}, numbers(loss.Unsent))
	require.EqualValues(t, 1, r.Health().Lost)
}
