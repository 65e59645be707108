package chaos_test

import "github.com/hawser/hawser"

// subscribedKind is the subject of events that has a plain subscriber, which hides "no responders".
const subscribedKind = "subscribed"

// subscribeToBulk requires that a BulkPublisher's recovery shows no message of its own.
func (e *eventLoad) subscribeToBulk() {
	_, err := e.admin.Conn().Subscribe(e.subject(subscribedKind), func(m *hawser.Msg) {
		if len(m.Data) == 0 {
			e.violate(e.now(), "%s: a plain subscriber got a message that nobody published", e.stream())
		}
	})
	e.must(err)
}
