package publish

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/js/api"
)

var errs = &api.Errors{
	FromAPI: func(e *api.Error) error { return e }, ToAPI: func(error) *api.Error { return nil },
	InvalidJetStreamResponse: errors.New("invalid response"), InvalidJSAck: errors.New("invalid ack"),
	TooManyStalledMsgs: errors.New("stalled"), AsyncPublishTimeout: errors.New("timeout"),
}

var ordinaryAcks = []string{
	`{"stream":"ORDERS","seq":1}`,
	`{"stream":"ORDERS", "seq":9999999999999999999}`,
	`{"stream":"A","seq":70,"duplicate": true}`,
	`{"stream":"A", "domain":"hub", "seq":7,"duplicate":true}`,
}

func TestOrdinaryAcksTakeTheFastPath(t *testing.T) {
	for _, text := range ordinaryAcks {
		_, ok := new(AckReader).scan([]byte(text))
		require.True(t, ok, text)
	}
}

// The reader remembers names, so each case is two replies in a row.
func FuzzAckReaderAgreesWithJSON(f *testing.F) {
	for _, text := range append([]string{
		``, `{"stream":"`, `{"stream":"","seq":1}`, `{"stream":"A","seq":0}`, `{"stream":"A","seq":01}`, `{"stream":"A","seq":}`,
		`{"stream":"A","seq":18446744073709551615}`, `{"stream":"A","seq":18446744073709551616}`, `{"stream":"A","seq":1e2}`,
		`{"stream":"\u0041","seq":1}`, `{"stream":"A\",\"seq":1}`, "{\"stream\":\"\xff\",\"seq\":1}", "{\"stream\":\"\n\",\"seq\":1}",
		`{"stream":"A","seq":1}}`, `{"stream":"A","seq":1,"duplicate":false}`, `{"stream":"A","seq":1,"val":"3"}`,
		`{"stream":"A","seq":1,"error":{"code":429,"err_code":10167}}`,
	}, ordinaryAcks...) {
		f.Add([]byte(ordinaryAcks[3]), []byte(text))
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var r AckReader
		for _, data := range [][]byte{first, second} {
			if fast, ok := r.scan(data); ok {
				var want Ack
				require.NoError(t, json.Unmarshal(data, &want))
				require.Equal(t, want, fast)
			}
			want, wantErr := decodeAck(errs, data)
			got, err := r.Read(errs, data)
			require.Equal(t, wantErr, err)
			require.Equal(t, want, got)
		}
	})
}
