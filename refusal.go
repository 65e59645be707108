package hawser

// takeRefused forgets and returns the route that e is about, or nil if there is
// none or it has ended already.
func (t *routeTable) takeRefused(l *link, e *ServerError) *route {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.bySID[e.sid]
	if e.sid == 0 {
		r = t.bySID[t.nc.out.NextUnconfirmedSub(l.Link)]
	}
	switch {
	case r == nil:
		return nil
	case e.kind.denies == deniesNothing:
		// The server may have it all the same: a lowered limit gives this -ERR unasked.
		t.muteLocked(r)
	case e.Subject != r.subject:
		return nil
	}
	t.forget(r)
	return r
}

// callsBySubject finds the calls that a denied publish belongs to. Keeping it
// would slow every request, so it exists only from a denial until no call waits.
type callsBySubject map[string]map[*call]struct{}

// add does nothing on nil.
func (index callsBySubject) add(c *call) {
	if index == nil {
		return
	}
	if index[c.subject] == nil {
		index[c.subject] = make(map[*call]struct{})
	}
	index[c.subject][c] = struct{}{}
}

// unindex follows the removal of c from the table. It needs t.mu.
func (t *replyTable) unindex(c *call) {
	if t.bySubject == nil {
		return
	}
	same := t.bySubject[c.subject]
	delete(same, c)
	if len(t.calls) == 0 {
		t.bySubject = nil
	} else if len(same) == 0 {
		delete(t.bySubject, c.subject)
	}
}

// takeDenied removes and returns the calls that a refused publish belongs to.
func (t *replyTable) takeDenied(e *ServerError) (denied []*call) {
	if e.kind.denies == deniesReply {
		id, _ := t.idOf(e.Subject)
		if c := t.take(id); c != nil {
			denied = append(denied, c)
		}
		return denied
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bySubject == nil && len(t.calls) > 0 {
		t.bySubject = make(callsBySubject)
		for _, c := range t.calls {
			t.bySubject.add(c)
		}
	}
	for c := range t.bySubject[e.Subject] {
		t.forget(c)
		denied = append(denied, c)
	}
	return denied
}
