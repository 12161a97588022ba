"""A real model: a new version gets no traffic until it embeds a sentence as the live one does."""

import pulumi

import pulumi_skyserve as skyserve

embeddings = skyserve.Service(
    "embeddings",
    task_file="embeddings.yaml",
    model={"repo": "Xenova/all-MiniLM-L6-v2"},
    replicas=2,
    checks=[
        {
            "path": "/v1/embeddings",
            "post_data": {"input": "hello"},
            "same_as_live": ["data.0.embedding"],
            "min_similarity": 0.99,
        }
    ],
)
pulumi.export("endpoint", embeddings.endpoint)
