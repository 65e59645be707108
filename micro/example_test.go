package micro_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/micro"
)

func ExampleAddService() {
	server := must(hawsertest.StartServer())
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()

	svc := must(micro.AddService(nc, micro.Config{
		Name:        "text",
		Version:     "1.0.0",
		DoneHandler: func(s micro.Service) { fmt.Println("handled:", s.Stats().Endpoints[0].NumRequests) },
	}))
	upper := micro.HandlerFunc(func(req micro.Request) {
		if err := req.Respond(bytes.ToUpper(req.Data())); err != nil {
			log.Print(err)
		}
	})
	if err := svc.AddGroup("text").AddEndpoint("upper", upper); err != nil {
		panic(err)
	}

	fmt.Println(string(must(nc.Request("text.upper", []byte("hello"), time.Minute)).Data))
	if err := nc.Shutdown(context.Background()); err != nil {
		panic(err)
	}
	// Output:
	// HELLO
	// handled: 1
}

func ExampleFunc() {
	server := must(hawsertest.StartServer())
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()

	price := hawser.Typed(func(_ context.Context, item string) (int, error) {
		if item != "rope" {
			return 0, &hawser.ServiceError{Code: 404, Description: "no such item"}
		}
		return 12, nil
	})
	svc := must(micro.AddService(nc, micro.Config{Name: "shop", Version: "1.0.0"}))
	if err := svc.AddEndpoint("price", micro.Func(price), micro.WithEndpointConcurrency(8)); err != nil {
		panic(err)
	}

	ctx := context.Background()
	fmt.Println(must(hawser.Call[int](ctx, nc, "price", "rope")))
	_, err := hawser.Call[int](ctx, nc, "price", "anchor")
	if refusal, ok := errors.AsType[*hawser.ServiceError](err); ok {
		fmt.Println(refusal.Code, refusal.Description)
	}
	// Output:
	// 12
	// 404 no such item
}
