import * as pulumi from "@pulumi/pulumi";
// `pulumi package add` makes this SDK. See "Other languages" in docs/reference/plugin.md.
import * as skyserve from "pulumi-skyserve";

const greeting = new pulumi.Config().get("greeting") ?? "Hello from TypeScript";

const hello = new skyserve.Service("hello", {
    // Drop --bind on SkyPilot, whose load balancer is on another machine.
    run: 'echo "$GREETING" > index.html && python3 -m http.server 8080 --bind 127.0.0.1',
    envs: { GREETING: greeting },
    ports: 8080,
    replicas: 2,
});

export const name = hello.name;
export const endpoint = hello.endpoint;
