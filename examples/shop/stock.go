package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/hawser/hawser/jetstream"
)

// supply is how many of each item the shop has to sell.
const supply = 10_000

var errSoldOut = errors.New("the item is sold out")

// A Stock is an item's value in the bucket "stock". It names the open orders, so that
// a change can be repeated after a crash, or when its outcome is unknown.
type Stock struct {
	Sold int            `json:"sold"`
	Held map[string]int `json:"held"` // by holdOf
}

func (s *shop) openStock(ctx context.Context) (err error) {
	s.stock, err = s.js.KeyValue(ctx, "stock")
	return err
}

func (s *shop) holdStock(ctx context.Context, order Order) error {
	return s.changeStock(ctx, order.Item, func(stock *Stock) error {
		stock.Held[holdOf(order)] = order.Count
		taken := stock.Sold
		for _, count := range stock.Held {
			taken += count
		}
		if taken > supply {
			return errSoldOut
		}
		return nil
	})
}

func (s *shop) releaseStock(ctx context.Context, order Order, sold bool) error {
	return s.changeStock(ctx, order.Item, func(stock *Stock) error {
		if sold {
			stock.Sold += stock.Held[holdOf(order)]
		}
		delete(stock.Held, holdOf(order))
		return nil
	})
}

// holdOf tells two orders apart that compete for one id.
func holdOf(order Order) string { return fmt.Sprint(order.ID, " ", order.Customer, " ", order.Count) }

// changeStock calls change again whenever another instance has been first.
func (s *shop) changeStock(ctx context.Context, item string, change func(*Stock) error) error {
	_, err := jetstream.Modify(ctx, s.stock, item, func(stock Stock, exists bool) (Stock, error) {
		if !exists {
			stock.Held = map[string]int{}
		}
		err := change(&stock)
		return stock, err
	})
	return err
}
