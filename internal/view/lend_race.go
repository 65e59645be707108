//go:build race

package view

import "slices"

// Lend calls handle with a copy of m, and then spoils that. So a slice that is kept has
// other bytes at once, and the race detector reports whoever reads it.
func (m *Msg) Lend(from Origin, handle func(*Msg)) {
	all := slices.Concat(m.subject, m.reply, m.header, m.data)
	own, rest := &Msg{from: from}, all
	cut := func(like []byte) (part []byte) {
		part, rest = rest[:len(like):len(like)], rest[len(like):]
		return part
	}
	own.subject = cut(m.subject)
	own.reply = cut(m.reply)
	own.header = cut(m.header)
	own.data = cut(m.data)
	defer func() {
		own.expired = true
		spoil(all)
		go spoil(all)
	}()
	handle(own)
}

// spoil shows in a race report as the write that a kept slice conflicts with.
func spoil(b []byte) {
	if len(b) > 0 {
		b[0] = 0xDD
	}
	for done := 1; done < len(b); done *= 2 {
		copy(b[done:], b[:done])
	}
}

func (m *Msg) check() {
	if m.expired {
		panic("hawser: a MsgView is used after its handler has returned; keep its Msg instead")
	}
}
