package hawser

import (
	"math"
	"net"

	"github.com/hawser/hawser/internal/outbound"
)

// flusher writes the queue to one link. Whatever gathers during a write makes
// up the next, so the load sets the size of a batch.
func (nc *Conn) flusher(l *link) {
	defer close(l.flushed)
	o, w := &nc.out, &batchWriter{out: &nc.out, link: l, slice: math.MaxInt}
	if limit := nc.opts.FlusherTimeout; limit > 0 {
		w.slice = int(min(max(limit.Seconds(), 1)*outbound.SlowestUplink, math.MaxInt32))
	}
	var batch [][]byte
	for {
		var ok bool
		if batch, ok = o.NextBatch(l.Link, batch[:0]); !ok {
			return
		}
		n, err := w.write(batch)
		clear(batch)
		o.Wrote(l.Link, n)
		if err != nil {
			l.failWrite(err)
			return
		}
	}
}

// batchWriter writes a batch in slices, each with a FlusherTimeout of its own,
// so that a large message on a slow link does not time out on every link.
type batchWriter struct {
	out     *outbound.Writer
	link    *link
	slice   int
	parts   [][]byte
	buffers net.Buffers // a field, since WriteTo would make a variable escape
}

func (w *batchWriter) write(batch [][]byte) (written int64, err error) {
	for len(batch) > 0 && err == nil {
		if written > 0 {
			w.out.ExtendWrite(w.link.Link)
		}
		w.parts = w.parts[:0]
		for room := w.slice; room > 0 && len(batch) > 0; {
			n := min(room, len(batch[0]))
			w.parts, room = append(w.parts, batch[0][:n]), room-n
			batch[0] = batch[0][n:]
			if len(batch[0]) == 0 {
				batch = batch[1:]
			}
		}
		var n int64
		w.buffers = w.parts
		n, err = w.buffers.WriteTo(w.link.conn)
		written += n
	}
	return written, err
}
