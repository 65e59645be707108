package wire

import (
	"strings"
	"testing"
)

const ackSubject = "$JS.ACK.ORDERS.Xq3vT9bYk2LmN8pR5sW7zA.1.48213.48213.1798185600123456789.51787"

func BenchmarkParser(b *testing.B) {
	for name, line := range map[string]string{"plain": "MSG orders.new 1 128", "stored": "MSG orders.new 1 " + ackSubject + " 128"} {
		frame := line + "\r\n" + strings.Repeat("x", 128) + "\r\n"
		b.Run(name, func(b *testing.B) {
			p := Parser{buf: []byte(strings.Repeat(frame, 100))}
			var op Op
			for b.Loop() {
				if p.start == p.end {
					p.start, p.end = 0, len(p.buf)
				}
				if ok, err := p.Next(&op); !ok {
					b.Fatal(err)
				}
			}
		})
	}
}

var twoHeaders = map[string][]string{"Content-Type": {"application/json"}, "Trace-Id": {"4bf92f3577b34da6"}}

func BenchmarkAppendHeader(b *testing.B) {
	var block []byte
	for b.Loop() {
		block, _ = AppendHeader(block[:0], twoHeaders)
	}
}

func BenchmarkDecodeHeader(b *testing.B) {
	encoded, _ := AppendHeader(nil, twoHeaders)
	block := string(encoded)
	for b.Loop() {
		DecodeHeader(block)
	}
}

func BenchmarkPub(b *testing.B) {
	for name, p := range map[string]*Pub{"plain": {Subject: "orders.new", Data: make([]byte, 128)}, "ack": {Subject: ackSubject, Data: []byte("+ACK")}} {
		b.Run(name, func(b *testing.B) {
			frame := make([]byte, 0, 256)
			for b.Loop() {
				if IsSubject(p.Subject) {
					p.Append(frame[:0:p.FrameLen(p.ArgsLen())])
				}
			}
		})
	}
}
