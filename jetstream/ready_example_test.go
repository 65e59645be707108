package jetstream_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

func ExampleReady() {
	server := must(hawsertest.StartServer(hawsertest.JetStream()))
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()
	js := must(jetstream.New(nc))

	readyz := func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 3*time.Second)
		defer cancel()
		if err := jetstream.Ready(ctx, js, "ORDERS"); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	}
	probe := func() int {
		response := httptest.NewRecorder()
		readyz(response, httptest.NewRequest(http.MethodGet, "/readyz", nil))
		return response.Code
	}

	fmt.Println("without the stream:", probe())
	must(js.CreateStream(context.Background(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}))
	fmt.Println("with it:", probe())
	// Output:
	// without the stream: 503
	// with it: 200
}
