package hawser_test

import (
	"context"
	"fmt"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
)

func ExamplePropagateDeadlines() {
	server := must(hawsertest.StartServer())
	defer server.Close()
	// The caller and the service both need the option. Here they share a connection.
	nc := must(hawser.Connect(server.URL(), hawser.PropagateDeadlines()))
	defer nc.Close()

	must(nc.Handle("time.left", hawser.Typed(func(ctx context.Context, _ struct{}) (time.Duration, error) {
		deadline, _ := ctx.Deadline()
		return time.Until(deadline).Round(time.Minute), nil
	})))

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	fmt.Println("the handler had", must(hawser.Call[time.Duration](ctx, nc, "time.left", struct{}{})))
	// Output: the handler had 5m0s
}
