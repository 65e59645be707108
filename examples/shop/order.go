package main

import (
	"errors"
	"regexp"
)

// prices are in cents.
var prices = map[string]int{"tea": 250, "cake": 400}

// An Order has an ID that its customer chooses, so that a repeated request places it once.
type Order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Item     string `json:"item"`
	Count    int    `json:"count"`
}

// A Status is how far an order has come: placed, and then paid or cancelled.
type Status string

const (
	placed    Status = "placed"
	paid      Status = "paid"
	cancelled Status = "cancelled"
)

// An Event says that an order has a new status.
type Event struct {
	Order
	Status Status `json:"status"`
	Number int    `json:"number"` // among its customer's events, from 1
}

func (e Event) msgID() string { return e.ID + "." + string(e.Status) }

func (o Order) cents() int { return prices[o.Item] * o.Count }

// token is what can stand in a subject as it is.
var token = regexp.MustCompile(`^[\w-]{1,64}$`)

func (o Order) check() error {
	switch {
	case !token.MatchString(o.ID), !token.MatchString(o.Customer):
		return errors.New("id and customer must have 1 to 64 letters, digits, hyphens or underscores")
	case prices[o.Item] == 0:
		return errors.New("the shop has no such item")
	case o.Count < 1 || o.Count > 100:
		return errors.New("count must be from 1 to 100")
	}
	return nil
}
