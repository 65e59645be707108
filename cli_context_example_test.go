package hawser_test

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
)

func ExampleFromCLIContext() {
	server := must(hawsertest.StartServer(hawsertest.Token("s3cret")))
	defer server.Close()

	// This stands in for "nats context add staging", in a folder of its own.
	config := must(os.MkdirTemp("", "config"))
	defer os.RemoveAll(config)
	folder := filepath.Join(config, "nats", "context")
	if err := os.MkdirAll(folder, 0o700); err != nil {
		panic(err)
	}
	saved := fmt.Appendf(nil, `{"url": %q, "token": "s3cret"}`, server.URL())
	if err := os.WriteFile(filepath.Join(folder, "staging.json"), saved, 0o600); err != nil {
		panic(err)
	}
	defer os.Setenv("XDG_CONFIG_HOME", os.Getenv("XDG_CONFIG_HOME"))
	os.Setenv("XDG_CONFIG_HOME", config)

	nc := must(hawser.Connect("", hawser.FromCLIContext("staging")))
	defer nc.Close()
	fmt.Println(nc.Status())
	// Output: CONNECTED
}
