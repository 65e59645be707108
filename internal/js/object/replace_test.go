package object

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hawser/hawser/internal/js/publish"
)

func TestWhatBecameOfAWrite(t *testing.T) {
	at := func(sequence uint64, writes ...string) record { return record{sequence: sequence, writes: writes} }
	var (
		old       = at(5, "old", "older")
		lagging   = at(3, "older")
		renamed   = at(0, "0")
		forgotten = at(20, "b", "a") // so many writes have followed that neither ours nor old is listed
		ack       = &publish.Ack{Sequence: 6}
		failure   = errors.New("no answer")
	)
	for name, c := range map[string]struct {
		evidence
		ack      *publish.Ack
		doubt    error
		repeated bool
		domain   string
		isNew    bool // the name had no record
		want     writeOutcome
	}{
		"the record is the write":                  {evidence: evidence{now: at(6, "ours", "old")}, ack: ack, want: writeIsLatest},
		"it is, though a namesake has refused":     {evidence: evidence{now: at(6, "ours", "old"), lastingRefusal: true, hasNamesake: true}, want: writeIsLatest},
		"it is the first of its name":              {evidence: evidence{now: at(1, "ours", "0")}, isNew: true, want: writeIsLatest},
		"the record follows the write":             {evidence: evidence{now: at(7, "other", "ours", "old")}, want: writeReplaced},
		"the record follows old without it":        {evidence: evidence{now: at(6, "other", "old")}, want: writeOvertaken},
		"it does, though a namesake has acked":     {evidence: evidence{now: at(6, "other", "old")}, ack: ack, want: writeOvertaken},
		"the record is as before":                  {evidence: evidence{now: old}, ack: ack, want: writeNotSeen},
		"there is still none":                      {evidence: evidence{now: renamed}, isNew: true, want: writeNotSeen},
		"a replica lags":                           {evidence: evidence{now: lagging}, want: writeNotSeen},
		"acked, and no longer listed":              {evidence: evidence{now: forgotten}, ack: ack, want: writeReplaced},
		"acked, and renamed since":                 {evidence: evidence{now: renamed}, ack: ack, want: writeReplaced},
		"acked, perhaps by a namesake":             {evidence: evidence{now: forgotten, hasNamesake: true}, ack: ack, want: writeUnknown},
		"acked in the bucket's own domain":         {evidence: evidence{now: forgotten, hasNamesake: true}, ack: ack, domain: "hub", want: writeReplaced},
		"acked, and the record cannot be read":     {evidence: evidence{readErr: failure}, ack: ack, want: writeAcked},
		"the same after several copies":            {evidence: evidence{readErr: failure}, ack: ack, repeated: true, want: writeUnknown},
		"the same beside a namesake":               {evidence: evidence{readErr: failure, hasNamesake: true}, ack: ack, want: writeUnknown},
		"a conflict, and no record can be read":    {evidence: evidence{readErr: failure}, want: writeUnknown},
		"a conflict, and old is no longer listed":  {evidence: evidence{now: forgotten}, want: writeOvertaken},
		"a conflict, and the name is renamed":      {evidence: evidence{now: renamed}, want: writeOvertaken},
		"a conflict after a copy without answer":   {evidence: evidence{now: forgotten}, doubt: failure, repeated: true, want: writeUnknown},
		"a lasting refusal":                        {evidence: evidence{now: old, lastingRefusal: true}, want: writeRefused},
		"a lasting refusal, perhaps a namesake's":  {evidence: evidence{now: old, lastingRefusal: true, hasNamesake: true}, want: writeUnknown},
		"a lasting refusal after an ack":           {evidence: evidence{now: old, lastingRefusal: true}, ack: ack, repeated: true, want: writeUnknown},
		"a lasting refusal after a missing answer": {evidence: evidence{now: old, lastingRefusal: true}, doubt: failure, repeated: true, want: writeUnknown},
	} {
		r := replacement{route: &route{domain: c.domain}, old: old, next: at(0, "ours"), sent: 1, ack: c.ack, doubt: c.doubt}
		if c.repeated {
			r.sent = 2
		}
		if c.isNew {
			r.old = at(0, "0")
		}
		assert.Equal(t, c.want, r.judge(c.evidence), name)
	}
}
