package hawsertest

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var sampleFrames = []struct {
	raw  string
	want Frame // but for Line
}{
	{"INFO {\"a\": 1} \r\n", Frame{Op: "INFO"}},
	{"CONNECT {}\r\n", Frame{Op: "CONNECT"}},
	{"ping\r\n", Frame{Op: "PING"}},
	{"PONG\n", Frame{Op: "PONG"}},
	{"+OK\r\n", Frame{Op: "+OK"}},
	{"-ERR 'Stale Connection'\r\n", Frame{Op: "-ERR"}},
	{"SUB a.* q 1\r\n", Frame{Op: "SUB", Subject: "a.*"}},
	{"UNSUB 1 5\r\n", Frame{Op: "UNSUB"}},
	{"PUB a 0\r\n\r\n", Frame{Op: "PUB", Subject: "a", Data: []byte{}}},
	{"Pub\ta\u00a0b  r 6\r\nPING\r\n\r\n", Frame{Op: "PUB", Subject: "a\u00a0b", Reply: "r", Data: []byte("PING\r\n")}},
	{"HPUB a 12 14\r\nNATS/1.0\r\n\r\nhi\r\n", Frame{Op: "HPUB", Subject: "a", Header: []byte("NATS/1.0\r\n\r\n"), Data: []byte("hi")}},
	{"MSG a 7 2\r\nhi\r\n", Frame{Op: "MSG", Subject: "a", Data: []byte("hi")}},
	{"MSG a 7 r 2\r\nhi\r\n", Frame{Op: "MSG", Subject: "a", Reply: "r", Data: []byte("hi")}},
	{"HMSG a 7 r 12 12\r\nNATS/1.0\r\n\r\n\r\n", Frame{Op: "HMSG", Subject: "a", Reply: "r", Header: []byte("NATS/1.0\r\n\r\n"), Data: []byte{}}},
}

// scanFrames passes a stream to a scanner in pieces of the given size.
func scanFrames(stream []byte, size int) (frames []Frame, lost bool) {
	var s frameScanner
	for start, pos := 0, 0; pos < len(stream); {
		pos += s.scan(stream[pos:min(len(stream), (pos/size+1)*size)])
		if s.betweenFrames() {
			frames = append(frames, decodeFrame(stream[start:pos]))
			start = pos
		}
	}
	return frames, s.lost
}

func TestScannerFindsFramesInPiecesOfAnySize(t *testing.T) {
	var stream []byte
	var want []Frame
	for _, sample := range sampleFrames {
		stream = append(stream, sample.raw...)
		sample.want.Line = sample.raw[:strings.IndexAny(sample.raw, "\r\n")]
		want = append(want, sample.want)
	}
	for size := 1; size <= len(stream); size++ {
		got, lost := scanFrames(stream, size)
		require.False(t, lost)
		require.Equal(t, want, got)
	}
}

func TestScannerGivesUpOnOtherBytes(t *testing.T) {
	for _, stream := range []string{
		"\x16", "GET /", "HT", "PUBLISH", "\r\n", " PING\r\n", "PIN\r\n",
		"PUB a\r\n", "PUB a b c 1\r\n", "PUB a -1\r\n", "PUB a x\r\n", "HPUB a 3 2\r\n", "MSG a 1 67108865\r\n",
		"INFO " + strings.Repeat("x", maxFrameLine),
	} {
		frames, lost := scanFrames([]byte(stream), readSize)
		assert.True(t, lost, "%.20q", stream)
		assert.Empty(t, frames)
	}
}

func FuzzScanner(f *testing.F) {
	for _, sample := range sampleFrames {
		f.Add([]byte(sample.raw + "PING\r\n"))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		whole, wholeLost := scanFrames(stream, len(stream))
		bytewise, bytewiseLost := scanFrames(stream, 1)
		require.Equal(t, whole, bytewise)
		require.Equal(t, wholeLost, bytewiseLost)
		for _, frame := range whole {
			require.True(t, bytes.Contains(stream, append(frame.Header, frame.Data...)))
		}
	})
}
