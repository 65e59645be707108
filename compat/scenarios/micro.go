package main

import (
	"os"
	"os/exec"
	"strings"

	nats "github.com/hawser/hawser"
	"github.com/hawser/hawser/micro"
)

func services(url string) {
	nc := connect(url)
	defer nc.Close()
	answer := micro.HandlerFunc(func(req micro.Request) { check(req.Respond(nil)) })
	start := func(endpoint *micro.EndpointConfig) micro.Service {
		return must(micro.AddService(nc, micro.Config{Name: "s", Version: "1.0.0", Endpoint: endpoint}))
	}
	try("service and the connection's handlers", func() []any {
		start(nil)
		return results(nc.ClosedHandler() != nil)
	})
	try("endpoint without a queue group", func() []any {
		return results(start(&micro.EndpointConfig{Subject: "all", Handler: answer, QueueGroupDisabled: true}).Info().Endpoints[0].QueueGroup)
	})
	try("endpoint without a handler", func() []any { return results(start(nil).AddEndpoint("none", nil) == nil) })

	stopped := start(&micro.EndpointConfig{Subject: "stopped", Handler: answer})
	check(stopped.Stop())
	try("stopped service", func() []any { return results(len(stopped.Info().Endpoints), len(stopped.Stats().Endpoints)) })
	try("endpoint of a stopped service", func() []any { return results(stopped.AddEndpoint("late", answer) == nil) })

	try("failing endpoint", func() []any {
		out, err := exec.Command(must(os.Executable()), crashArgument, url).CombinedOutput()
		if err != nil && strings.Contains(string(out), "panic: boom") {
			return results("the program crashes")
		}
		return results(string(out), err)
	})
}

// crashArgument runs crash alone, in a process that may die of it.
const crashArgument = "crash"

func crash(url string) {
	nc := connect(url)
	defer nc.Close()
	must(micro.AddService(nc, micro.Config{Name: "crash", Version: "1.0.0", Endpoint: &micro.EndpointConfig{
		Subject: "crash", Handler: micro.HandlerFunc(func(micro.Request) { panic("boom") }),
	}}))
	must(os.Stdout.WriteString(must(nc.RequestMsg(nats.NewMsg("crash"), patience)).Header.Get(micro.ErrorCodeHeader)))
}
