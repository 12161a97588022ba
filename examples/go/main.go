package main

import (
	"cmp"

	"github.com/pulumi/pulumi/sdk/v3/go/pulumi"
	"github.com/pulumi/pulumi/sdk/v3/go/pulumi/config"

	// `pulumi package add` makes this SDK. See "Other languages" in docs/reference/plugin.md.
	"example.com/pulumi-skyserve/sdk/go/skyserve"
)

func main() {
	pulumi.Run(program)
}

func program(ctx *pulumi.Context) error {
	greeting := cmp.Or(config.Get(ctx, "greeting"), "Hello from Go")

	hello, err := skyserve.NewService(ctx, "hello", &skyserve.ServiceArgs{
		// Drop --bind on SkyPilot, whose load balancer is on another machine.
		Run:      pulumi.String(`echo "$GREETING" > index.html && python3 -m http.server 8080 --bind 127.0.0.1`),
		Envs:     pulumi.StringMap{"GREETING": pulumi.String(greeting)},
		Ports:    pulumi.Int(8080),
		Replicas: pulumi.Int(2),
	})
	if err != nil {
		return err
	}

	ctx.Export("name", hello.Name)
	ctx.Export("endpoint", hello.Endpoint)
	return nil
}
