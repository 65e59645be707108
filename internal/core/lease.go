package core

import "context"

type leaseKey struct{}

// ForLease marks the requests that are made with a context as hawser.OpLease.
func ForLease(ctx context.Context) context.Context { return context.WithValue(ctx, leaseKey{}, true) }

// IsForLease reports whether ctx comes from ForLease.
func IsForLease(ctx context.Context) bool { return ctx.Value(leaseKey{}) != nil }
