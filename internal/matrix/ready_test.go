package matrix_test

import "github.com/hawser/hawser/jetstream"

// publishWhileProbed requires that Ready passes, beside a batch that spares it the wait for a heartbeat.
func (t *trial) publishWhileProbed() {
	p, probed := t.publishing, make(chan struct{})
	go func() {
		defer close(probed)
		if err := jetstream.Ready(p.ctx, p.js, t.streamName); err != nil {
			p.observe(notReady, err.Error())
		}
	}()
	t.publish()
	<-probed
}
