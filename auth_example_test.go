package hawser_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/nats-io/nkeys"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
)

func ExampleNkey() {
	key := must(nkeys.CreateUser())
	public := must(key.PublicKey())
	server := must(hawsertest.StartServer(hawsertest.NKeys(hawsertest.NKey{Public: public})))
	defer server.Close()

	_, err := hawser.Connect(server.URL())
	fmt.Println("refused without the key:", errors.Is(err, hawser.ErrAuthorization))

	nc := must(hawser.Connect(server.URL(), hawser.Nkey(public, key.Sign)))
	defer nc.Close()
	fmt.Println(nc.Status())
	// Output:
	// refused without the key: true
	// CONNECTED
}

func ExampleFromEnv() {
	// The URL and the token serve in development. In production, NATS_URL and
	// NATS_CREDS replace them.
	nc, err := hawser.Connect(hawser.DefaultURL, hawser.Token("dev"), hawser.FromEnv())
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()
	log.Print(nc) // shows no secret
}
