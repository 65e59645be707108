package hawser

import (
	"cmp"
	"context"

	"github.com/hawser/hawser/internal/option"
)

// ObjectOpt is an option of [ObjectStore.Put], or of a list of object stores. The only one is [Context].
type ObjectOpt interface {
	configureObject(*objectOpts)
}

// GetObjectOpt changes [ObjectStore.Get] and its variants. [Context] is such an option too.
type GetObjectOpt interface {
	configureGetObject(*objectOpts)
}

// GetObjectInfoOpt changes [ObjectStore.GetInfo]. [Context] is such an option too.
type GetObjectInfoOpt interface {
	configureGetInfo(*objectOpts)
}

// ListObjectsOpt changes [ObjectStore.List]. [Context] is such an option too.
type ListObjectsOpt interface {
	configureListObjects(*objectOpts)
}

// GetObjectShowDeleted opens a deleted object too, which has an info but no data.
func GetObjectShowDeleted() GetObjectOpt { return showDeleted{} }

// GetObjectInfoShowDeleted describes a deleted object too.
func GetObjectInfoShowDeleted() GetObjectInfoOpt { return showDeleted{} }

// ListObjectsShowDeleted lists deleted objects too.
func ListObjectsShowDeleted() ListObjectsOpt { return showDeleted{} }

type showDeleted struct{}

func (showDeleted) configureGetObject(o *objectOpts)   { o.showDeleted = true }
func (showDeleted) configureGetInfo(o *objectOpts)     { o.showDeleted = true }
func (showDeleted) configureListObjects(o *objectOpts) { o.showDeleted = true }

type objectOpts struct {
	ctx         context.Context
	showDeleted bool
}

func objectOptions[Opt comparable](opts []Opt, configure func(Opt, *objectOpts)) objectOpts {
	o := option.Collect(opts, configure)
	o.ctx = cmp.Or(o.ctx, context.Background())
	return o
}
