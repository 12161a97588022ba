"""A chat model. A new version gets no traffic until it answers as well as the live one does.

Before `pulumi up`, run `pulumi config set --secret api_key`.
"""

import pulumi

import pulumi_skyserve as skyserve

key = pulumi.Config().require_secret("api_key")
request = {
    "path": "/v1/chat/completions",
    "headers": {"Authorization": pulumi.Output.concat("Bearer ", key)},
}
question = {"messages": [{"role": "user", "content": "What is the capital of France?"}]}

chat = skyserve.Service(
    "chat",
    task_file="chat.yaml",
    model={"repo": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    secrets={"API_KEY": key},
    trial=True,
    checks=[
        {"name": "needs the key", "path": request["path"], "post_data": question, "status": 401},
        {
            "name": "capital",
            **request,
            "post_data": {**question, "stream": True},
            "contains": "Paris",
            "json": {"choices.0.finish_reason": "stop"},
            "same_as_live": ["choices.0.message.content"],
            "max_seconds": 60,
            "max_slowdown": 5,
        },
        {"name": "quiz", "command": ["python", "evals/quiz.py"]},
    ],
)
pulumi.export("endpoint", chat.endpoint)
