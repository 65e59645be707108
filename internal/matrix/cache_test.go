package matrix_test

import (
	"context"

	"github.com/hawser/hawser/jetstream"
)

// cache is a watcher through OnChange. Its listing is what it holds after CatchUp.
func cache(ctx context.Context, p *program) error {
	kv, err := p.js.KeyValue(ctx, p.bucket())
	if err != nil {
		return err
	}
	c, err := jetstream.NewCache[[]byte](ctx, kv, p.watchedKeys(), jetstream.WithCodec(rawCodec{}))
	if err != nil {
		return err
	}
	p.listKeys = func(ctx context.Context) (keys []string, _ error) {
		if err := c.CatchUp(ctx); err != nil {
			return nil, err
		}
		entries, err := c.Entries()
		for _, e := range entries {
			keys = append(keys, e.Key)
		}
		return keys, err
	}
	p.background.Go(func() {
		<-c.Done()
		p.ended(c.Err())
	})
	return c.OnChange(func(e jetstream.CacheEntry[[]byte]) { p.handleEntry(e.Key, e.Value, e.Revision, e.Err == nil) })
}
