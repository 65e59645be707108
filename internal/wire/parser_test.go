package wire

import (
	"bytes"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/hawser/hawser/internal/testseed"
)

// parsed is an Op that owns its memory.
type parsed struct {
	Kind                 Kind
	SID                  uint64
	HeaderLen            int
	Subject, Reply, Body string
}

func own(op Op) parsed {
	return parsed{op.Kind, op.SID, op.HeaderLen, string(op.Subject), string(op.Reply), string(op.Body)}
}

// parse passes stream to a Parser in reads whose sizes readSize chooses.
func parse(stream []byte, readSize func() int) ([]parsed, error) {
	var (
		p   Parser
		op  Op
		ops []parsed
	)
	for len(stream) > 0 {
		size := readSize()
		if size%5 == 0 {
			p.Shrink()
		}
		n := copy(p.Space(), stream[:min(size, len(stream))])
		p.Filled(n)
		stream = stream[n:]
		for {
			ok, err := p.Next(&op)
			if err != nil {
				return ops, err
			}
			if !ok {
				break
			}
			ops = append(ops, own(op))
		}
	}
	return ops, nil
}

func every(n int) func() int { return func() int { return n } }

func TestParserReadsEveryOperation(t *testing.T) {
	ops, err := parse([]byte("INFO {\"a\":1} \r\nPING\r\npong\r\n+OK\r\n-ERR 'Stale Connection'\r\n"+
		"MSG a.b 7 2\r\nhi\r\n"+"msg\ta  8 \t r 0 \r\n\r\n"+"HMSG a 9 r 12 14\r\nNATS/1.0\r\n\r\n\r\n\r\n"), every(1<<20))
	require.NoError(t, err)
	require.Equal(t, []parsed{
		{Kind: KindInfo, Body: `{"a":1} `}, {Kind: KindPing}, {Kind: KindPong}, {Kind: KindOK},
		{Kind: KindErr, Body: "Stale Connection"},
		{Kind: KindMsg, SID: 7, Subject: "a.b", Body: "hi"},
		{Kind: KindMsg, SID: 8, Subject: "a", Reply: "r"},
		{Kind: KindMsg, SID: 9, Subject: "a", Reply: "r", HeaderLen: 12, Body: "NATS/1.0\r\n\r\n\r\n"},
	}, ops)
}

func TestParserNamesWhatIsBroken(t *testing.T) {
	for stream, want := range map[string]error{
		"HELLO\r\n":                          ErrUnknownOp,
		"\r\n":                               ErrUnknownOp,
		"MSG\r\n":                            ErrBadMsgLine,
		"MSG a 1\r\n":                        ErrBadMsgLine,
		"MSG a x 1\r\n":                      ErrBadMsgLine,
		"MSG a 1 -1\r\n":                     ErrBadMsgLine,
		"MSG a 1 r extra 1\r\n":              ErrBadMsgLine,
		"HMSG a 1 5 4\r\n":                   ErrBadMsgLine,
		"MSG a 1 99999999999999999999\r\n":   ErrBadMsgLine,
		"MSG a 1 9999999999\r\n":             ErrBodyTooLarge,
		"MSG a 1 134217729\r\n":              ErrBodyTooLarge,
		"MSG a 1 1\r\nab\r\n":                ErrBadBodyEnd,
		"INFO " + strings.Repeat("x", 1<<20): ErrLineTooLong,

		"MSG a 1 99999\r\n" + strings.Repeat("x", 100001): ErrBadBodyEnd,
	} {
		for _, size := range []int{1, 1 << 21} {
			_, err := parse([]byte(stream), every(size))
			require.Equal(t, want, err, "%.40q", stream)
		}
	}
}

func TestDeclaredSizeCommitsLittleMemory(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := parse(fmt.Appendf(nil, "MSG a 1 %d\r\nonly this much", DefaultMaxBody), every(16))
	runtime.ReadMemStats(&after)
	require.NoError(t, err)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(2*firstBodyAlloc))
}

func TestLimitFollowsALargeMaxPayload(t *testing.T) {
	var p Parser
	p.AllowPayload(DefaultMaxBody)
	p.Filled(copy(p.Space(), fmt.Sprintf("MSG a 1 %d\r\n", DefaultMaxBody+1)))
	_, err := p.Next(new(Op))
	require.NoError(t, err)
}

func TestBodyLargerThanItsFirstAllocationArrivesWhole(t *testing.T) {
	body := strings.Repeat("0123456789", 900_000)
	ops, err := parse(fmt.Appendf(nil, "MSG a 1 r %d\r\n%s\r\nPING\r\n", len(body), body), every(70_000))
	require.NoError(t, err)
	require.True(t, ops[0] == parsed{Kind: KindMsg, SID: 1, Subject: "a", Reply: "r", Body: body})
	require.Equal(t, KindPing, ops[1].Kind)
}

func TestBufferGrowsUnderLoadAndShrinksOnRequest(t *testing.T) {
	var p Parser
	for range 10 {
		p.Filled(copy(p.Space(), bytes.Repeat([]byte("PONG  \r\n"), maxBuffer)))
		for ok := true; ok; {
			ok, _ = p.Next(new(Op))
		}
	}
	require.Len(t, p.Space(), maxBuffer)
	p.Shrink()
	require.Len(t, p.Space(), minBuffer)
}

func TestAnySplitParsesAlike(t *testing.T) {
	word := rapid.StringMatching(`[a-z0-9.$_]{1,30}`)
	rapid.Check(t, func(t *rapid.T) {
		var stream []byte
		var want []parsed
		for range rapid.IntRange(1, 20).Draw(t, "ops") {
			if rapid.IntRange(0, 4).Draw(t, "kind") == 0 {
				stream, want = append(stream, Ping...), append(want, parsed{Kind: KindPing})
				continue
			}
			repeat := rapid.SampledFrom([]int{0, 1, 1, 30, 700, 9000}).Draw(t, "repeat")
			m := parsed{
				Kind: KindMsg, SID: rapid.Uint64Max(1<<60).Draw(t, "sid"), Subject: word.Draw(t, "subject"),
				Reply: rapid.OneOf(word, rapid.Just("")).Draw(t, "reply"),
				Body:  strings.Repeat(rapid.StringMatching(`[\r\nMSG 1]{1,9}`).Draw(t, "body"), repeat),
			}
			m.HeaderLen = rapid.IntRange(0, len(m.Body)).Draw(t, "header")
			if m.HeaderLen > 0 {
				stream = fmt.Appendf(stream, "HMSG %s %d %s %d ", m.Subject, m.SID, m.Reply, m.HeaderLen)
			} else {
				stream = fmt.Appendf(stream, "MSG %s %d %s ", m.Subject, m.SID, m.Reply)
			}
			stream, want = fmt.Appendf(stream, "%d\r\n%s\r\n", len(m.Body), m.Body), append(want, m)
		}
		sizes := rapid.SliceOfN(rapid.IntRange(1, 100_000), 1, 10).Draw(t, "reads")
		reads := 0
		got, err := parse(stream, func() int {
			reads++
			return sizes[reads%len(sizes)]
		})
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func FuzzParser(f *testing.F) {
	f.Add([]byte("INFO {}\r\nMSG a 1 r 2\r\nhi\r\nPING\r\n"), uint8(3))
	f.Add([]byte("HMSG a 1 12 12\r\nNATS/1.0\r\n\r\n\r\n-ERR 'x'\r\n"), uint8(0))
	f.Add([]byte("MSG a 1 40000\r\nshort"), uint8(9))
	f.Fuzz(func(t *testing.T, stream []byte, size uint8) {
		requireShortCutAgrees(t, stream)
		whole, wholeErr := parse(stream, every(1<<30))
		split, splitErr := parse(stream, every(int(size)+1))
		require.Equal(t, wholeErr, splitErr)
		require.Equal(t, whole, split)
		for _, op := range whole {
			require.LessOrEqual(t, op.HeaderLen, len(op.Body))
		}
	})
}

// requireShortCutAgrees reports whether parseUsual took the start of stream.
func requireShortCutAgrees(t require.TestingT, stream []byte) bool {
	var short, long Op
	n := parseUsual(stream, &short)
	if n == 0 {
		return false
	}
	line, rest, _ := bytes.Cut(stream[:n], []byte("\n"))
	size, err := parseLine(line, &long)
	require.NoError(t, err)
	require.Equal(t, crlf, string(rest[size:]))
	long.Body = rest[:size]
	require.Equal(t, own(long), own(short))
	return true
}

func TestShortCutTakesWhatServersSend(t *testing.T) {
	for _, line := range []string{"MSG a 1 12", "MSG orders.é 77 _INBOX.x.y 12", "HMSG a 1 12 12", "HMSG a 1 " + ackSubject + " 12 12"} {
		require.True(t, requireShortCutAgrees(t, []byte(line+"\r\nNATS/1.0\r\n\r\n\r\n")), line)
	}
}

func TestShortCutAgreesWithTheFullParser(t *testing.T) {
	field := rapid.SampledFrom([]string{"", "0", "2", "2", "2", "02", "2x", "a", "a.long.subject", "a\tb", "a\x00", "é", "\r\n", "4294967298"})
	rapid.Check(t, func(t *rapid.T) {
		for _, fields := range rapid.SliceOfN(rapid.SliceOfN(field, 2, 6), 20, 20).Draw(t, "lines") {
			line := strings.Join(fields, " ") + "\r\nhi\r\nPING\r\n"
			requireShortCutAgrees(t, []byte("MSG "+line))
			requireShortCutAgrees(t, []byte("HMSG "+line))
		}
	})
}
