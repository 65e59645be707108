package outq

import (
	"bytes"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/hawser/hawser/internal/testseed"
	"github.com/hawser/hawser/internal/wire"
)

type modelFrame struct {
	raw                        []byte
	span                       Span
	linkBound, withdrawn, sent bool
}

// The queue is run against a plain list of frames, up to a write that is cut
// at any byte.
func TestQueueAgreesWithAListOfFrames(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			q      Queue
			frames []*modelFrame
		)
		write := func(cut bool) {
			from := q.Taken()
			batch := bytes.Join(q.Take(nil), nil)
			n := len(batch)
			if cut {
				n = rapid.IntRange(0, n).Draw(t, "cut")
			}
			var want []byte
			for _, f := range frames {
				if f.span.Start >= from && f.span.End <= q.Taken() && !f.withdrawn {
					want = append(want, f.raw...)
					f.sent = len(want) <= n
				}
			}
			require.True(t, bytes.Equal(want, batch))
			q.Wrote(int64(n))
		}
		pick := func(t *rapid.T) *modelFrame {
			if len(frames) == 0 {
				t.Skip()
			}
			return frames[rapid.IntRange(0, len(frames)-1).Draw(t, "frame")]
		}
		add := func(t *rapid.T) {
			size := rapid.SampledFrom([]int{0, 10, 10, 30_000, 70_000, 600_000}).Draw(t, "size")
			p := wire.Pub{Subject: strconv.FormatInt(q.End(), 10), Data: bytes.Repeat([]byte{byte(q.End())}, size)}
			f := &modelFrame{raw: p.Append(nil), linkBound: rapid.Bool().Draw(t, "bound")}
			f.span = Span{q.End(), q.End() + int64(len(f.raw))}
			p.Append(q.Extend(len(f.raw)))
			if f.linkBound {
				require.Equal(t, f.span, q.MarkNewest(len(f.raw), LinkBound))
			}
			frames = append(frames, f)
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": add, "add more": add,
			"write": func(*rapid.T) { write(false) },
			"withdraw": func(t *rapid.T) {
				if f := pick(t); !f.withdrawn {
					f.withdrawn = q.Withdraw(f.span)
					require.NotEqual(t, f.sent, f.withdrawn)
				}
			},
			"confirm": func(t *rapid.T) {
				if f := pick(t); f.sent {
					q.Confirm(f.span.End)
					for len(frames) > 0 && frames[0].span.End <= f.span.End {
						frames = frames[1:]
					}
				}
			},
		})
		write(true)

		end := q.End()
		for got := range q.Salvage().Frames() {
			want := frames[0]
			frames = frames[1:]
			require.True(t, bytes.Equal(want.raw, got.Raw))
			require.Equal(t, want.span, got.Span)
			require.Equal(t, want.linkBound, got.Mark == LinkBound)
			require.True(t, want.withdrawn || want.sent == got.Written)
		}
		require.Empty(t, frames)
		require.Equal(t, end, q.End())
		require.Zero(t, q.Retained())
	})
}

func TestChunkIsKeptUntilBothWrittenAndConfirmed(t *testing.T) {
	var q Queue
	_ = append(q.Extend(len(wire.Ping)), wire.Ping...)
	q.Take(nil)
	q.Confirm(q.End())
	require.Equal(t, 1, q.chunks.Len())
	q.Wrote(int64(len(wire.Ping)))
	require.Zero(t, q.chunks.Len())
}

func TestAChunkWastesLittleOnAPayloadThatIsAPowerOfTwo(t *testing.T) {
	for _, n := range []int{1, chunkSize, chunkSize + 1, 128<<10 + 100, 128<<10 + frameSlack + 1, 1<<20 + 100, 8<<20 + 100, 9 << 20} {
		c := newChunk(0, n)
		require.GreaterOrEqual(t, cap(c.buf), n)
		require.Equal(t, sizeClass(n), sizeClass(cap(c.buf)), "it goes back to the pool that it came from")
	}
	require.Less(t, cap(newChunk(0, 128<<10+100).buf), 140<<10)
}
