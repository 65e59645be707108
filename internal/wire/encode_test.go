package wire

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestFramesAreSpelledAsTheProtocolSays(t *testing.T) {
	b := (&Pub{Subject: "a", Data: []byte("hi")}).Append(nil)
	b = (&Pub{Subject: "a", Reply: "r", Header: []byte("HDR"), Data: []byte("hi")}).Append(b)
	b = AppendSub(AppendSub(b, "a.*", "", 1), "a", "q", 22)
	b = AppendUnsub(AppendUnsub(b, 1, 0), 22, 5)
	require.Equal(t, "PUB a 2\r\nhi\r\nHPUB a r 3 5\r\nHDRhi\r\nSUB a.* 1\r\nSUB a q 22\r\nUNSUB 1\r\nUNSUB 22 5\r\n", string(b))
	require.Equal(t, FirstFrame(AppendSub(nil, "a", "q", 22)).ArgsLen, SubArgsLen("a", "q", 22))
	require.Equal(t, Frame{Raw: []byte(Ping)}, FirstFrame([]byte(Ping+Pong)))
}

func TestPublishDecodesToWhatWasEncoded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := Pub{
			Subject: rapid.StringMatching(`[a-z0-9é.]{1,20}`).Draw(t, "subject"),
			Reply:   rapid.StringMatching(`[a-z0-9]{0,5}`).Draw(t, "reply"),
			Header:  rapid.SliceOfN(rapid.Byte(), 0, 20).Draw(t, "header"),
			Data:    make([]byte, rapid.IntRange(0, 1200).Draw(t, "size")),
		}
		raw := p.Append(nil)
		f := FirstFrame(append(raw, Ping...))
		require.Equal(t, raw, f.Raw)
		require.Len(t, raw, p.FrameLen(p.ArgsLen()))
		require.Equal(t, p.ArgsLen(), f.ArgsLen)
		require.Equal(t,
			[]string{p.Subject, p.Reply, string(p.Header), string(p.Data)},
			[]string{string(f.Subject), string(f.Reply), string(f.Header), string(f.Data)})
	})
}

func TestAKeptLineEncodesEachMessageAsPubDoes(t *testing.T) {
	subjects := rapid.SampledFrom([]string{"a", "b", "a.b", "a.b.long.enough.to.grow", "é", "", "a 1", "a.", "a\r\nPING"})
	rapid.Check(t, func(t *rapid.T) {
		var line PubLine
		for range 20 {
			p := Pub{Subject: subjects.Draw(t, "subject"), Data: make([]byte, rapid.SampledFrom([]int{0, 1, 99, 100, 1000}).Draw(t, "size"))}
			ok := line.Set(p.Subject, len(p.Data))
			require.Equal(t, IsSubject(p.Subject), ok)
			if ok {
				require.Equal(t, p.Append(nil), line.Append(nil, p.Data))
				require.Equal(t, p.ArgsLen(), line.ArgsLen())
				require.Equal(t, p.FrameLen(p.ArgsLen()), line.FrameLen())
			}
		}
	})
}

func TestSubjectRules(t *testing.T) {
	for s, want := range map[string][4]bool{ // word, subject, filter, literal
		"a.b": {true, true, true, true}, "é.a*.>b": {true, true, true, true},
		"a.*": {true, true, true}, ">": {true, true, true},
		">.a": {true, true}, "a.>.b": {true, true},
		"a..b": {true}, ".a": {true}, "a.": {true},
		"": {}, "a b": {}, "a\tb": {}, "a\r": {}, "\na": {},
	} {
		require.Equal(t, want, [4]bool{IsWord(s), IsSubject(s), IsFilter(s), IsLiteral(s)}, "%q", s)
	}
}

func TestLongSubjectsFollowTheSameRules(t *testing.T) {
	for _, flaw := range []string{"..", " ", "\t", "\r", "\n", "", ".", "\x00", "./.", "é", "\xae\xae"} {
		for before := range 20 {
			for after := range 20 {
				s := strings.Repeat("a", before) + flaw + strings.Repeat("z", after)
				want := !strings.ContainsAny(s, " \t\r\n") && !slices.Contains(strings.Split(s, "."), "")
				require.Equal(t, want, IsSubject(s), "%q", s)
			}
		}
	}
}
