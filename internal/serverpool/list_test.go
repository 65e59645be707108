package serverpool

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSplit(t *testing.T) {
	for list, want := range map[string]string{
		" a , b,,":               "a|b",
		"a:1 b:2\r\n\tc":         "a:1|b:2|c",
		"nats://a/ nats://b":     "nats://a/|nats://b",
		"nats://a;TLS://b; ":     "nats://a|TLS://b",
		"u:p@a u:p@b":            "u:p@a|u:p@b",
		"ws://a/ b":              "ws://a/|b",
		"ws://a/p b:2/p ws://c":  "ws://a/p|b:2/p|ws://c",
		"ws://a/my path?k=a;b c": "ws://a/my path?k=a;b c",
		"u:p;w@a":                "u:p;w@a",
		"nats://to ken@a":        "nats://to ken@a",
	} {
		assert.Equal(t, want, strings.Join(Split(list), "|"))
	}
}

func TestParseNamesWhatIsMistyped(t *testing.T) {
	for want, raws := range map[string][]string{
		"scheme must be given once": {"nats:/h:1", "tls:/h", "nats//h", "nats://nats://h:1", "ws://ws://h", "nats://http://h"},
		"scheme is none of":         {"tsl://h", "nat://h"},
		"starts with a quote":       {`"nats://h:1"`, `'h'`, `"u:p@h"`},
		"more than one URL":         {"nats://a/ nats://b", "ws://a/,ws://b"},
		"semicolon":                 {"a;b"},
		"another server":            {"nats://a/;b", "nats://a:1/b:2", "nats/h:1"},
		"percent-encoded":           {"u:1/p@h", "u:1?p@h", "ws://u:1/p@h", "ws://u:1#p@h", "to ken@h"},
	} {
		for _, raw := range raws {
			_, err := Parse(raw, "nats")
			assert.ErrorContains(t, err, want, raw)
		}
	}
	for _, raw := range []string{
		"nats://nats:4222", "nats://nats:4222/", "nats://nats:nats@nats:1/ignored", "ws://nats:80/ws", "ws://h:1/?user=a@b.test", "ws://h:1/%40a",
	} {
		u, err := Parse(raw, "nats")
		if assert.NoError(t, err, raw) {
			assert.Equal(t, raw, u.String())
		}
	}
}

func TestMayBeSecret(t *testing.T) {
	for list, want := range map[string][]bool{
		"a,b,c":                  {false, false, false},
		"nats://a,b,c@h,d":       {true, true, false, false},
		"nats://u:p@a,b@h":       {true, false},
		"nats://a,nats://t@b":    {false, false},
		"u:p@a,u:p@b":            {false, false},
		"ws://h?k=a,b,c,ws://d/": {false, true, true, false},
		"ws://a?b@h":             {true},
	} {
		assert.Equal(t, want, MayBeSecret(Split(list)), list)
	}
}
