package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"
)

// sampleOrder returns the nth order of ten customers.
func sampleOrder(n int) Order {
	return Order{ID: fmt.Sprint("order-", n), Customer: fmt.Sprint("customer-", n%10), Item: []string{"tea", "cake"}[n/10%2], Count: 1 + n%7}
}

// post sends an order once, as a customer's program does. It may be repeated after any error.
func post(ctx context.Context, url string, order Order) error {
	data, err := json.Marshal(order)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/orders", bytes.NewReader(data))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, bytes.TrimSpace(text))
	}
	return err
}

// retry calls f until it succeeds. If ctx ends first, it returns the last error that was f's own.
func retry(ctx context.Context, f func() error) (last error) {
	for {
		err := f()
		if err == nil {
			return nil
		}
		if ctx.Err() == nil || last == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return last
		case <-time.After(200 * time.Millisecond):
		}
	}
}
