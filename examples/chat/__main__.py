import pulumi

import pulumi_skyserve as skyserve

backend_key = pulumi.Config().require_secret("backend_key")

front = skyserve.Gateway("front")
me = skyserve.ApiKey("me", gateways=[front])

skyserve.Service(
    "chat",
    task_file="chat.yaml",
    model={"repo": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    secrets={"API_KEY": backend_key},
    gateways=[front],
    route={"model": "chat", "backend_key": "API_KEY"},
    checks=[
        {
            "name": "capital",
            "path": "/v1/chat/completions",
            "headers": {"Authorization": pulumi.Output.concat("Bearer ", backend_key)},
            "post_data": {
                "messages": [{"role": "user", "content": "What is the capital of France?"}]
            },
            "contains": "Paris",
        },
    ],
)

pulumi.export("url", front.url)
pulumi.export("key", me.key)
