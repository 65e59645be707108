package main

import (
	"fmt"
	"slices"
)

// expected is what the audit should find, as rows of text.
type expected struct {
	orders, customers, payments, totals, stock []string

	reached     map[Status]int
	misnumbered error // the first event that does not follow its customer's last
}

// account is what one customer's events add up to.
type account struct {
	events, payments int
	orders, cents    map[Status]int
}

// replay works the shop's state out from its events. Those among letters were not charged for.
func replay(events []Event, letters []string) expected {
	want := expected{reached: map[Status]int{}}
	accounts, sold := map[string]*account{}, map[string]int{}
	for _, event := range events {
		a := accounts[event.Customer]
		if a == nil {
			a = &account{orders: map[Status]int{}, cents: map[Status]int{}}
			accounts[event.Customer] = a
		}
		a.events++
		if event.Number != a.events && want.misnumbered == nil {
			want.misnumbered = fmt.Errorf("stream: event %d of %s has the number %d", a.events, event.Customer, event.Number)
		}
		a.orders[event.Status]++
		a.cents[event.Status] += event.cents()
		want.reached[event.Status]++
		switch {
		case event.Status != placed:
			want.orders = append(want.orders, fmt.Sprint(event.ID, " ", event.Status))
		case !slices.Contains(letters, event.msgID()):
			a.payments++
			want.payments = append(want.payments, fmt.Sprintf("%s %d %s", event.Customer, a.payments, event.ID))
		}
		if event.Status == paid {
			sold[event.Item] += event.Count
		}
	}
	for name, a := range accounts {
		want.customers = append(want.customers, fmt.Sprintf("%s %d %d", name, a.events, a.cents[paid]))
		for status, orders := range a.orders {
			want.totals = append(want.totals, fmt.Sprintf("%s %s %d %d", name, status, orders, a.cents[status]))
		}
	}
	for item := range prices {
		want.stock = append(want.stock, stockRow(item, Stock{Sold: sold[item]}))
	}
	return want
}

func stockRow(item string, stock Stock) string {
	return fmt.Sprintf("%s %d sold %d held", item, stock.Sold, len(stock.Held))
}
