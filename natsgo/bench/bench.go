// Package bench adds up the samples of a benchmark's publishers and subscribers, and
// reports their rates. The program does the publishing and the timing.
package bench

import (
	"encoding/csv"
	"fmt"
	"strings"
	"sync"

	"github.com/nats-io/nuid"
)

// A Benchmark collects samples from any goroutine. Its own Sample, Pubs and Subs are
// empty until Close.
type Benchmark struct {
	Sample
	Name  string
	RunID string
	Pubs  *SampleGroup
	Subs  *SampleGroup

	added *addedSamples // a pointer, so that a Benchmark can be copied and compared
}

// addedSamples wait for Close.
type addedSamples struct {
	mu         sync.Mutex
	pubs, subs []*Sample
}

// NewBenchmark returns a benchmark with a new RunID, and room for the given numbers
// of samples. It takes more if they come.
func NewBenchmark(name string, subCnt, pubCnt int) *Benchmark {
	return &Benchmark{
		Name:  name,
		RunID: nuid.Next(),
		Pubs:  NewSampleGroup(),
		Subs:  NewSampleGroup(),
		added: &addedSamples{pubs: make([]*Sample, 0, pubCnt), subs: make([]*Sample, 0, subCnt)},
	}
}

// AddPubSample adds the sample of a publisher.
func (bm *Benchmark) AddPubSample(s *Sample) {
	bm.added.mu.Lock()
	defer bm.added.mu.Unlock()
	bm.added.pubs = append(bm.added.pubs, s)
}

// AddSubSample adds the sample of a subscriber.
func (bm *Benchmark) AddSubSample(s *Sample) {
	bm.added.mu.Lock()
	defer bm.added.mu.Unlock()
	bm.added.subs = append(bm.added.subs, s)
}

// Close moves the samples that were added into Pubs and Subs, and sums those up.
func (bm *Benchmark) Close() {
	bm.added.mu.Lock()
	defer bm.added.mu.Unlock()
	for _, s := range bm.added.pubs {
		bm.Pubs.AddSample(s)
	}
	for _, s := range bm.added.subs {
		bm.Subs.AddSample(s)
	}
	bm.added.pubs, bm.added.subs = nil, nil

	var total SampleGroup
	for _, group := range []*SampleGroup{bm.Pubs, bm.Subs} {
		if group.HasSamples() {
			total.AddSample(&group.Sample)
		}
	}
	bm.Sample = total.Sample
}

// Report gives the rates of the whole, of each side, and of each client, as text.
func (bm *Benchmark) Report() string {
	if !bm.Pubs.HasSamples() && !bm.Subs.HasSamples() {
		return "No publisher or subscribers. Nothing to report."
	}
	var whole, indent string
	if bm.Pubs.HasSamples() && bm.Subs.HasSamples() {
		whole = fmt.Sprintf("%s Pub/Sub stats: %s\n", bm.Name, bm)
		indent = " "
	}
	return whole + bm.Pubs.report(indent, "Pub") + bm.Subs.report(indent, "Sub")
}

func (sg *SampleGroup) report(indent, side string) string {
	if !sg.HasSamples() {
		return ""
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s%s stats: %s\n", indent, side, sg)
	if len(sg.Samples) > 1 {
		for i, s := range sg.Samples {
			fmt.Fprintf(&text, "%s [%d] %s (%d msgs)\n", indent, i+1, s, s.JobMsgCnt)
		}
		fmt.Fprintf(&text, "%s %s\n", indent, sg.Statistics())
	}
	return text.String()
}

// CSV gives a heading, and a row for each subscriber and each publisher.
func (bm *Benchmark) CSV() string {
	rows := [][]string{{"#RunID", "ClientID", "MsgCount", "MsgBytes", "MsgsPerSec", "BytesPerSec", "DurationSecs"}}
	rows = append(rows, bm.Subs.rows(bm.RunID, "S")...)
	rows = append(rows, bm.Pubs.rows(bm.RunID, "P")...)
	var text strings.Builder
	_ = csv.NewWriter(&text).WriteAll(rows) // a Builder never fails
	return text.String()
}

func (sg *SampleGroup) rows(runID, side string) (rows [][]string) {
	for i, s := range sg.Samples {
		rows = append(rows, []string{
			runID, fmt.Sprint(side, i), fmt.Sprint(s.MsgCnt), fmt.Sprint(s.MsgBytes),
			fmt.Sprint(s.Rate()), fmt.Sprintf("%f", s.Throughput()), fmt.Sprintf("%f", s.Seconds()),
		})
	}
	return rows
}

// MsgsPerClient shares out numMsgs evenly, and gives what is left over to the first
// clients. It returns nil if there are no messages or no clients.
func MsgsPerClient(numMsgs, numClients int) []int {
	if numMsgs == 0 || numClients <= 0 {
		return nil
	}
	shares := make([]int, numClients)
	for i := range shares {
		shares[i] = numMsgs / numClients
		if i < numMsgs%numClients {
			shares[i]++
		}
	}
	return shares
}
