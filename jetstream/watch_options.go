package jetstream

import "github.com/hawser/hawser/internal/js/ordered"

// WatchOpt changes what a watch or a listing of a bucket delivers.
type WatchOpt interface {
	configureWatch(*watchOpts)
}

type watchOpts struct {
	ignoreDeletes  bool
	includeHistory bool
	updatesOnly    bool
	metaOnly       bool
	resumeFrom     uint64
}

type watchOpt func(*watchOpts)

func (f watchOpt) configureWatch(o *watchOpts) { f(o) }

// IgnoreDeletes leaves out the entries that mark a deletion or a purge.
func IgnoreDeletes() WatchOpt { return watchOpt(func(o *watchOpts) { o.ignoreDeletes = true }) }

// IncludeHistory starts with every revision that the bucket has, not only the
// latest of each key. It excludes [UpdatesOnly].
func IncludeHistory() WatchOpt { return watchOpt(func(o *watchOpts) { o.includeHistory = true }) }

// UpdatesOnly leaves out the initial entries, and the nil that follows them. A
// listing refuses it.
func UpdatesOnly() WatchOpt { return watchOpt(func(o *watchOpts) { o.updatesOnly = true }) }

// MetaOnly delivers entries without their values.
func MetaOnly() WatchOpt { return watchOpt(func(o *watchOpts) { o.metaOnly = true }) }

// ResumeFromRevision starts with every entry that the bucket has from revision
// on, wherever other options would start. Zero changes nothing.
func ResumeFromRevision(revision uint64) WatchOpt {
	return watchOpt(func(o *watchOpts) { o.resumeFrom = revision })
}

// parseWatchOpts skips nil options.
func parseWatchOpts(opts []WatchOpt) (o watchOpts, err error) {
	for _, opt := range opts {
		if opt != nil {
			opt.configureWatch(&o)
		}
	}
	if o.includeHistory && o.updatesOnly {
		return o, invalidOption("include history can not be used with updates only")
	}
	return o, nil
}

func (o watchOpts) start() ordered.Position {
	switch {
	case o.resumeFrom > 0:
		return ordered.Position{Policy: ordered.FromSequence, Sequence: o.resumeFrom}
	case o.updatesOnly:
		return ordered.Position{Policy: ordered.FromNew}
	case o.includeHistory:
		return ordered.Position{Policy: ordered.FromFirst}
	}
	return ordered.Position{Policy: ordered.FromLastPerSubject}
}
