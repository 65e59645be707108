package api

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAckSubjectLayouts(t *testing.T) {
	want := Ack{Stream: "S", Consumer: "C", Deliveries: 1, StreamSeq: 20, ConsumerSeq: 3, UnixNano: 4, Pending: 1<<64 - 1}
	for reply, domain := range map[string]string{
		"$JS.ACK.S.C.1.20.3.4.18446744073709551615":                "",
		"$JS.ACK._.hash.S.C.1.20.3.4.18446744073709551615":         "",
		"$JS.ACK.hub.hash.S.C.1.20.3.4.18446744073709551615.extra": "hub",
	} {
		got, ok := ParseAck(reply)
		want.Domain = domain
		require.True(t, ok, reply)
		require.Equal(t, want, got)
	}
	for _, reply := range []string{
		"", "_INBOX.a.b.1.2.3.4.5", "$JS.ACK.S.C.1.2.3.4", "$JS.ACK.x.S.C.1.2.3.4.5",
		"$JS.ACK.S.C.1.-2.3.4.5", "$JS.ACK.S.C.1..3.4.5", "$JS.ACK.S.C.1.2.3.4.18446744073709551616",
	} {
		_, ok := ParseAck(reply)
		require.False(t, ok, reply)
	}
}

func FuzzParseAck(f *testing.F) {
	f.Add("$JS.ACK.S.C.1.2.3.4.5")
	f.Fuzz(func(t *testing.T, reply string) {
		if a, ok := ParseAck(reply); ok {
			require.Contains(t, reply, "."+a.Stream+"."+a.Consumer+".")
		}
	})
}

func TestNamesStayOneToken(t *testing.T) {
	require.True(t, IsName("orders-é_1"))
	for _, name := range []string{"", "a.b", "a b", "a*", ">", "a/b", `a\b`, "a\r\n", strings.Repeat("x", 256)} {
		require.False(t, IsName(name), "%q", name)
	}
}

func TestDecodePrefersTheError(t *testing.T) {
	type ack struct{ Seq int }
	errs := &Errors{FromAPI: func(e *Error) error { return e }, InvalidJetStreamResponse: errors.New("unreadable reply")}
	_, err := Decode[ack](errs, []byte(`{"error":{"code":503,"err_code":10008,"description":"d"},"seq":0}`))
	require.Equal(t, &Error{503, 10008, "d"}, err)
	got, err := Decode[ack](errs, []byte(`{"seq":7}`))
	require.NoError(t, err)
	require.Equal(t, 7, got.Seq)
	_, err = Decode[ack](errs, []byte(`+OK`))
	require.ErrorContains(t, err, "unreadable reply")
}

func TestSetFieldKeepsWhatItDoesNotKnow(t *testing.T) {
	require.JSONEq(t, `{"future":[18446744073709551615],"sealed":true}`, string(SetField([]byte(`{"future":[18446744073709551615]}`), "sealed", true)))
	require.JSONEq(t, `{"sealed":true}`, string(SetField([]byte(`null`), "sealed", true)))
}
