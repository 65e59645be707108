// Samples gives package bench of natsgo samples with known numbers, and prints what it
// makes of them. The test beside this folder runs it as it is, and again on nats.go.
package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	nats "github.com/hawser/hawser/natsgo"
	"github.com/hawser/hawser/natsgo/bench"
)

var epoch = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

func show(name string, values ...any) { fmt.Printf("%s\t%q\n", name, fmt.Sprintf("%+v", values)) }

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func sample(jobs int, from, to time.Duration) *bench.Sample {
	n := uint64(jobs)
	return &bench.Sample{JobMsgCnt: jobs, MsgCnt: n + 7, MsgBytes: n * 128, IOBytes: n * 150, Start: epoch.Add(from), End: epoch.Add(to)}
}

func randomSample(rng *rand.Rand) *bench.Sample {
	from := time.Duration(rng.Int64N(int64(time.Second)))
	return sample(rng.IntN(1<<rng.IntN(30)), from, from+time.Millisecond+time.Duration(rng.Int64N(int64(3*time.Second))))
}

func main() {
	numbers()
	connection()
	groups()
	benchmarks()
}

func numbers() {
	for _, bytes := range []float64{-2048, 0, 0.126, 1, 999, 1000, 1023, 1024, 1536, 999_999, 1e6, 1 << 20, 1e9, 1 << 30, 5e12, 5e15, 5e18, math.MaxUint64} {
		show(fmt.Sprint("bytes: ", bytes), bench.HumanBytes(bytes, false), bench.HumanBytes(bytes, true))
	}
	for _, msgs := range []int{-4, 0, 1, 2, 9, 10, 11} {
		for _, clients := range []int{0, 1, 3, 4} {
			shares := bench.MsgsPerClient(msgs, clients)
			show(fmt.Sprint(msgs, " messages for ", clients), shares, shares == nil)
		}
	}
}

func connection() {
	nc, err := nats.Connect(os.Args[1])
	check(err)
	defer nc.Close()
	_, err = nc.SubscribeSync("heard")
	check(err)
	for _, subject := range []string{"heard", "unheard", "unheard"} {
		check(nc.Publish(subject, []byte("12345")))
	}
	check(nc.Flush())
	s := bench.NewSample(1000, 64, epoch, epoch.Add(1500*time.Millisecond), nc)
	show("sample of a connection", *s, s.String(), s.Duration(), s.Seconds(), s.Rate(), s.Throughput())
}

func describe(g *bench.SampleGroup) []any {
	return []any{g.Sample, len(g.Samples), g.HasSamples(), g.MinRate(), g.AvgRate(), g.MaxRate(), fmt.Sprintf("%.3f", g.StdDev()), g.Statistics(), g.String()}
}

func groups() {
	empty := bench.NewSampleGroup()
	show("empty group", empty.Sample, empty.Samples == nil, empty.HasSamples(), empty.MinRate(), empty.MaxRate())
	rng := rand.New(rand.NewPCG(1, 0))
	for i := range 40 {
		g := bench.NewSampleGroup()
		for range 1 + i%4 {
			g.AddSample(randomSample(rng))
		}
		show(fmt.Sprint("group ", i), describe(g)...)
	}
}

func benchmarks() {
	rng := rand.New(rand.NewPCG(2, 0))
	for subs := range 3 {
		for pubs := range 3 {
			b := bench.NewBenchmark("NATS", subs+1, pubs+1)
			for range subs {
				b.AddSubSample(randomSample(rng))
			}
			for range pubs {
				b.AddPubSample(randomSample(rng))
			}
			name := fmt.Sprint(subs, " subscribers and ", pubs, " publishers")
			show(name+" before Close", b.Name, len(b.RunID), b.Sample, b.Subs.HasSamples(), b.Pubs.HasSamples(), b.Report())
			b.Close()
			show(name, b.Sample, b.Subs.Sample, b.Pubs.Sample, b.Report(), strings.ReplaceAll(b.CSV(), b.RunID, "id"))
		}
	}
	b := bench.NewBenchmark("other", 0, 1)
	b.RunID = `a,"b"`
	b.AddPubSample(sample(10, 0, time.Second))
	b.Close()
	show("run id that needs quotes", b.CSV())
}
