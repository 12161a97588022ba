name: hello-go
runtime: go
description: A service from Go, through the plugin
