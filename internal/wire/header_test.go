package wire

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/hawser/hawser/internal/testseed"
)

type header = map[string][]string

func TestHeaderDecoding(t *testing.T) {
	for block, want := range map[string]struct {
		h      header
		status int
	}{
		"NATS/1.0\r\n\r\n":                          {h: header{}},
		"NATS/1.0\r\nA: 1\r\na:2\r\nA:\r\n\r\n":     {h: header{"A": {"1", ""}, "a": {"2"}}},
		"NATS/1.0\nA: b:c\n\n":                      {h: header{"A": {"b:c"}}},
		"NATS/1.0\r\nStatus: 503\r\n\r\n":           {h: header{"Status": {"503"}}},
		"NATS/1.0 503\r\n\r\n":                      {header{"Status": {"503"}}, 503},
		"NATS/1.0 100 Idle Heartbeat\r\nA: 1\r\n\n": {header{"Status": {"100"}, "Description": {"Idle Heartbeat"}, "A": {"1"}}, 100},
	} {
		h, status, ok := DecodeHeader(block)
		require.True(t, ok, "%q", block)
		require.Equal(t, want.h, h)
		require.Equal(t, want.status, status)
	}
}

func TestMalformedHeaderIsRefused(t *testing.T) {
	for _, block := range []string{
		"", "x", "HTTP/1.1\r\n\r\n", "NATS/1.0\r\n", "NATS/1.0\r\nA: b\r\n", "NATS/1.0\r\nno colon\r\n\r\n",
		"NATS/1.0 \r\n\r\n", "NATS/1.0 5\r\n\r\n", "NATS/1.0 50\r\n\r\n", "NATS/1.0 abc\r\n\r\n",
	} {
		_, _, ok := DecodeHeader(block)
		require.False(t, ok, "%q", block)
	}
}

func TestAppendingToOneValueLeavesOthersAlone(t *testing.T) {
	h, _, _ := DecodeHeader("NATS/1.0\r\nA: 1\r\nB: 2\r\n\r\n")
	h["A"] = append(h["A"], "more")
	require.Equal(t, []string{"2"}, h["B"])
}

func TestHeaderValuesStayText(t *testing.T) {
	b, ok := AppendHeader(nil, header{"K": {" a\r\nInjected: 1\n"}})
	require.True(t, ok)
	require.Equal(t, "NATS/1.0\r\nK: a  Injected: 1\r\n\r\n", string(b))

	for n := 1; n < 20; n++ {
		text := strings.Repeat("x", n)
		b, _ = AppendHeader(nil, header{"K": {text + "\n" + text + "\r" + text}})
		require.Equal(t, "NATS/1.0\r\nK: "+text+" "+text+" "+text+"\r\n\r\n", string(b))
	}

	for _, key := range []string{"", "a b", "a:b", "a\tb", "a\r", "a\n", "é"} {
		_, ok := AppendHeader(nil, header{key: {"v"}})
		require.False(t, ok, "%q", key)
	}
}

func FuzzDecodeHeader(f *testing.F) {
	f.Add("NATS/1.0 100 Idle\r\nA: b\r\nA: c\r\n\r\n")
	f.Add("NATS/1.0 5\r\n\r\n")
	f.Fuzz(func(t *testing.T, block string) {
		h, status, ok := DecodeHeader(block)
		require.Equal(t, ok, h != nil)
		require.Less(t, status, 1000)
		for key, values := range h {
			require.NotEmpty(t, key)
			require.NotContains(t, key+strings.Join(values, ""), "\n")
		}
	})
}

func FuzzFindHeaderAgreesWithDecoding(f *testing.F) {
	for _, key := range []string{"A", "AB", "a", "", "A: b", StatusKey, DescriptionKey} {
		f.Add("NATS/1.0 100 Idle Heartbeat \r\nAB:x\r\nA: \tb: c \r\nA: d\r\n\r\n", key)
		f.Add("NATS/1.0 503\r\nStatus: mine\r\nA:\r\n\r\n", key)
		f.Add("NATS/1.0\r\n\r\nA: after the end\r\n", key)
		f.Add("junk", key)
	}
	f.Fuzz(func(t *testing.T, block, key string) {
		found := FindHeader([]byte(block), key)
		h, _, ok := DecodeHeader(block)
		switch {
		case !ok:
		case len(h[key]) == 0:
			require.Nil(t, found)
		default:
			require.NotNil(t, found)
			require.Equal(t, h[key][0], string(found))
		}
	})
}

func FuzzHeaderRoundTrip(f *testing.F) {
	f.Add("Key", "a\r\nB: c")
	f.Fuzz(func(t *testing.T, key, value string) {
		block, ok := AppendHeader(nil, header{key: {value}})
		if !ok {
			return
		}
		h, status, ok := DecodeHeader(string(block))
		require.True(t, ok)
		require.Zero(t, status)
		want := strings.Trim(strings.NewReplacer("\r", " ", "\n", " ").Replace(value), " \t")
		require.Equal(t, header{key: {want}}, h)
	})
}

func TestServersKeysFirstOccurAsKeys(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		keys := rapid.SliceOfNDistinct(rapid.SampledFrom(serverKeys[:]), 1, -1, rapid.ID).Draw(t, "keys")
		slices.SortStableFunc(keys, func(a, b string) int { return len(a) - len(b) })
		h := header{}
		for i, key := range keys {
			h[key] = []string{"v", "after " + strings.Join(keys[:i], " ")}
			h["A-"+key] = []string{"v"}
			h[key+"-Copy"] = []string{key + ": v"}
			h["Note"] = append(h["Note"], key)
		}
		block, ok := AppendHeader(nil, h)
		require.True(t, ok)
		for _, key := range keys {
			before, after, _ := strings.Cut(string(block), key)
			require.True(t, strings.HasSuffix(before, crlf) && strings.HasPrefix(after, ": v\r\n"), "%s in %s", key, block)
		}
		decoded, _, _ := DecodeHeader(string(block))
		require.Len(t, decoded, len(h))
	})
}

func TestOrderingHeadersAllocatesNothing(t *testing.T) {
	h, block := header{"Note": {"v"}}, make([]byte, 0, 1024)
	for _, key := range serverKeys {
		h[key] = []string{"v"}
	}
	require.Zero(t, testing.AllocsPerRun(10, func() { AppendHeader(block, h) }))
}

func TestEveryByteOfAKeyIsChecked(t *testing.T) {
	for c := range 256 {
		for at := range 19 {
			key := []byte(strings.Repeat("k", 19))
			key[at] = byte(c)
			require.Equal(t, c > ' ' && c <= '~' && c != ':', isHeaderKey(string(key)), "%q", key)
		}
	}
}
