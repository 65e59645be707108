package consume

import (
	"strings"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/fifo"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// orderedAcks acknowledges what the application has handled of an interest stream, where a
// delivery without acks would remove its message. One ack covers a whole read, and all before it.
type orderedAcks struct {
	last  string // the ack subject of the latest message of the present read
	reads fifo.Queue[admittedRead]
}

type admittedRead struct {
	reply string
	count int64 // of the application's messages, up to the end of this read
}

// endRead follows a read, whose last message is the application's count-th.
func (a *orderedAcks) endRead(count int64) {
	if a.last != "" {
		a.reads.Push(admittedRead{strings.Clone(a.last), count}) // it may be borrowed
		a.last = ""
	}
}

func (a *orderedAcks) send(conn core.Conn, handled int64) {
	reply := ""
	for a.reads.Len() > 0 && a.reads.Items()[0].count <= handled {
		reply = a.reads.Pop().reply
	}
	if reply != "" {
		_ = conn.Send(wire.Pub{Subject: reply, Data: api.AckBody}) // without a link, deleting the consumer does the same
	}
}
