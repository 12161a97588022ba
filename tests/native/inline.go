// Runs one verb on the example's program through the Automation API, which needs no language host.
package main

import (
	"context"
	"log"
	"os"

	"github.com/pulumi/pulumi/sdk/v3/go/auto"
)

// It exits before the example's main, which would look for a host.
func init() {
	ctx := context.Background()
	stack, err := auto.SelectStackInlineSource(ctx, "dev", "hello-go", program, auto.WorkDir("."))
	if err != nil {
		log.Fatal(err)
	}
	switch verb := os.Args[1]; verb {
	case "up":
		_, err = stack.Up(ctx)
	case "refresh":
		_, err = stack.Refresh(ctx)
	case "destroy":
		_, err = stack.Destroy(ctx)
	default:
		log.Fatalf("no verb %q", verb)
	}
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}
