name: hello-yaml
runtime: yaml
description: A service from Pulumi YAML, through the plugin

config:
  greeting:
    type: string
    default: Hello from YAML

resources:
  hello:
    type: skyserve:index:Service
    properties:
      # Drop --bind on SkyPilot, whose load balancer is on another machine.
      run: echo "$GREETING" > index.html && python3 -m http.server 8080 --bind 127.0.0.1
      envs:
        GREETING: ${greeting}
      ports: 8080
      replicas: 2

outputs:
  name: ${hello.name}
  endpoint: ${hello.endpoint}
