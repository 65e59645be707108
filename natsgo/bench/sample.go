package bench

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hawser/hawser"
)

// A Sample is the work of one client, or the sum of several.
type Sample struct {
	JobMsgCnt int    // the messages that the client was to send or receive
	MsgCnt    uint64 // all messages of its connection, in and out
	MsgBytes  uint64 // the payload of the job
	IOBytes   uint64 // all payload of its connection, in and out
	Start     time.Time
	End       time.Time
}

// NewSample describes a job of jobCount messages of msgSize bytes, which nc has done.
func NewSample(jobCount int, msgSize int, start, end time.Time, nc *hawser.Conn) *Sample {
	stats := nc.Stats()
	return &Sample{
		JobMsgCnt: jobCount,
		MsgCnt:    stats.InMsgs + stats.OutMsgs,
		MsgBytes:  uint64(jobCount) * uint64(msgSize),
		IOBytes:   stats.InBytes + stats.OutBytes,
		Start:     start,
		End:       end,
	}
}

// Duration is the time from Start to End.
func (s *Sample) Duration() time.Duration { return s.End.Sub(s.Start) }

// Seconds is Duration in seconds.
func (s *Sample) Seconds() float64 { return s.Duration().Seconds() }

// Rate is the job's messages per second, rounded down.
func (s *Sample) Rate() int64 { return int64(float64(s.JobMsgCnt) / s.Seconds()) }

// Throughput is the job's bytes per second.
func (s *Sample) Throughput() float64 { return float64(s.MsgBytes) / s.Seconds() }

// String gives Rate and Throughput.
func (s *Sample) String() string {
	return fmt.Sprintf("%s msgs/sec ~ %s/sec", withCommas(s.Rate()), HumanBytes(s.Throughput(), false))
}

// A SampleGroup holds samples. Its own Sample has their sums, and lasts from the
// first start to the last end.
type SampleGroup struct {
	Sample
	Samples []*Sample
}

// NewSampleGroup returns an empty group.
func NewSampleGroup() *SampleGroup { return &SampleGroup{Samples: []*Sample{}} }

// AddSample adds e, which must not change afterwards.
func (sg *SampleGroup) AddSample(e *Sample) {
	if !sg.HasSamples() || e.Start.Before(sg.Start) {
		sg.Start = e.Start
	}
	if !sg.HasSamples() || e.End.After(sg.End) {
		sg.End = e.End
	}
	sg.JobMsgCnt += e.JobMsgCnt
	sg.MsgCnt += e.MsgCnt
	sg.MsgBytes += e.MsgBytes
	sg.IOBytes += e.IOBytes
	sg.Samples = append(sg.Samples, e)
}

// HasSamples reports whether any sample has been added.
func (sg *SampleGroup) HasSamples() bool { return len(sg.Samples) > 0 }

// rates is never empty, so that every statistic of an empty group is zero.
func (sg *SampleGroup) rates() []int64 {
	rates := make([]int64, max(len(sg.Samples), 1))
	for i, s := range sg.Samples {
		rates[i] = s.Rate()
	}
	return rates
}

// MinRate is the lowest Rate of the samples.
func (sg *SampleGroup) MinRate() int64 { return slices.Min(sg.rates()) }

// MaxRate is the highest Rate of the samples.
func (sg *SampleGroup) MaxRate() int64 { return slices.Max(sg.rates()) }

// AvgRate is the mean Rate of the samples, rounded down.
func (sg *SampleGroup) AvgRate() int64 {
	rates := sg.rates()
	var sum int64
	for _, rate := range rates {
		sum += rate
	}
	return sum / int64(len(rates))
}

// StdDev is the standard deviation of the samples' rates from AvgRate.
func (sg *SampleGroup) StdDev() float64 {
	rates, mean := sg.rates(), sg.AvgRate()
	var squares float64
	for _, rate := range rates {
		deviation := float64(rate - mean)
		squares += deviation * deviation
	}
	return math.Sqrt(squares / float64(len(rates)))
}

// Statistics gives MinRate, AvgRate, MaxRate and StdDev on one line.
func (sg *SampleGroup) Statistics() string {
	return fmt.Sprintf("min %s | avg %s | max %s | stddev %s msgs",
		withCommas(sg.MinRate()), withCommas(sg.AvgRate()), withCommas(sg.MaxRate()), withCommas(int64(sg.StdDev())))
}
