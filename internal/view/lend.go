//go:build !race

package view

// Lend calls handle with m.
func (m *Msg) Lend(from Origin, handle func(*Msg)) {
	m.from = from
	handle(m)
}

func (m *Msg) check() {}
