package hawser

// withHandlers runs f while the handlers in nc.Opts are guarded, unless nc is nil.
func (nc *Conn) withHandlers(f func(*Options)) {
	if nc != nil {
		nc.events.locked(func() { f(&nc.Opts) })
	}
}

// SetErrorHandler replaces the [ErrorHandler].
func (nc *Conn) SetErrorHandler(cb ErrHandler) {
	nc.withHandlers(func(o *Options) { o.AsyncErrorCB = cb })
}

// ErrorHandler returns the [ErrorHandler], or nil.
func (nc *Conn) ErrorHandler() (cb ErrHandler) {
	nc.withHandlers(func(o *Options) { cb = o.AsyncErrorCB })
	return cb
}

// SetDisconnectErrHandler replaces the [DisconnectErrHandler].
func (nc *Conn) SetDisconnectErrHandler(dcb ConnErrHandler) {
	nc.withHandlers(func(o *Options) { o.DisconnectedErrCB = dcb })
}

// DisconnectErrHandler returns the [DisconnectErrHandler], or nil.
func (nc *Conn) DisconnectErrHandler() (cb ConnErrHandler) {
	nc.withHandlers(func(o *Options) { cb = o.DisconnectedErrCB })
	return cb
}

// SetDisconnectHandler replaces the [DisconnectHandler].
func (nc *Conn) SetDisconnectHandler(dcb ConnHandler) {
	nc.withHandlers(func(o *Options) { o.DisconnectedCB = dcb })
}

// SetReconnectHandler replaces the [ReconnectHandler].
func (nc *Conn) SetReconnectHandler(rcb ConnHandler) {
	nc.withHandlers(func(o *Options) { o.ReconnectedCB = rcb })
}

// ReconnectHandler returns the [ReconnectHandler], or nil.
func (nc *Conn) ReconnectHandler() (cb ConnHandler) {
	nc.withHandlers(func(o *Options) { cb = o.ReconnectedCB })
	return cb
}

// SetClosedHandler replaces the [ClosedHandler].
func (nc *Conn) SetClosedHandler(cb ConnHandler) {
	nc.withHandlers(func(o *Options) { o.ClosedCB = cb })
}

// ClosedHandler returns the [ClosedHandler], or nil.
func (nc *Conn) ClosedHandler() (cb ConnHandler) {
	nc.withHandlers(func(o *Options) { cb = o.ClosedCB })
	return cb
}

// SetDiscoveredServersHandler replaces the [DiscoveredServersHandler].
func (nc *Conn) SetDiscoveredServersHandler(dscb ConnHandler) {
	nc.withHandlers(func(o *Options) { o.DiscoveredServersCB = dscb })
}

// DiscoveredServersHandler returns the [DiscoveredServersHandler], or nil.
func (nc *Conn) DiscoveredServersHandler() (cb ConnHandler) {
	nc.withHandlers(func(o *Options) { cb = o.DiscoveredServersCB })
	return cb
}
