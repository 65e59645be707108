package bench

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func Example() {
	start := time.Now()
	b := NewBenchmark("orders", 0, 1)
	b.AddPubSample(&Sample{JobMsgCnt: 100_000, MsgBytes: 100_000 * 128, Start: start, End: start.Add(2 * time.Second)})
	b.Close()
	fmt.Print(b.Report())
	// Output: Pub stats: 50,000 msgs/sec ~ 6.10 MB/sec
}

func TestEverySampleCountsOnceThoughMoreComeThanWereAnnounced(t *testing.T) {
	b := NewBenchmark("", 1, 1)
	var clients sync.WaitGroup
	for range 10 {
		clients.Go(func() { b.AddPubSample(&Sample{JobMsgCnt: 1}) })
		clients.Go(func() { b.AddSubSample(&Sample{JobMsgCnt: 2}) })
	}
	clients.Wait()
	b.Close()
	b.Close()
	require.Equal(t, []int{10, 20, 30}, []int{b.Pubs.JobMsgCnt, b.Subs.JobMsgCnt, b.JobMsgCnt})
}

func TestEmptyGroupHasStatisticsOfZero(t *testing.T) {
	require.Equal(t, "min 0 | avg 0 | max 0 | stddev 0 msgs", NewSampleGroup().Statistics())
}
