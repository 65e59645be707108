package matrix_test

import (
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
)

func isBulk(c cell) bool { return strings.HasPrefix(c.publisher.name, "BulkPublisher") }

// publishBesideSubscriber requires that a plain subscriber gets only the program's messages,
// also while the publisher recovers from a lost link.
func (t *trial) publishBesideSubscriber() {
	p := t.connect(t.anyServer())
	_, err := p.nc.Subscribe(t.prefix+">", func(m *hawser.Msg) {
		if _, err := idOf(m.Data); err != nil {
			p.observe(wrongDelivery, "a plain subscriber got a message that nobody published")
		}
	})
	require.NoError(t, err)
	require.NoError(t, p.nc.Flush())
	t.publish()
	t.atNextReply(t.proxy.Cut)
	t.publish()
	p.shutdown()
}
