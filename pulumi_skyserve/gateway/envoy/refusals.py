"""The gateway's own refusals, in OpenAI's form. None repeats anything that the client sent."""

import dataclasses
import json

#: What a 503 says in `Retry-After`. OpenAI's and Anthropic's clients wait that long.
RETRY_AFTER_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class Refusal:
    status: int
    code: str
    message: str

    @property
    def headers(self) -> dict[str, str]:
        own = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": str(RETRY_AFTER_SECONDS)}}
        return {"content-type": "application/json", **own.get(self.status, {})}

    @property
    def body(self) -> str:
        kinds = {429: "rate_limit_error", 503: "server_error"}
        kind = kinds.get(self.status, "invalid_request_error")
        error = {"message": self.message, "type": kind, "param": None, "code": self.code}
        return json.dumps({"error": error})


NO_KEY = Refusal(401, "invalid_api_key", "Send a valid API key, as a bearer token or x-api-key.")
NO_MODEL = Refusal(
    404,
    "model_not_found",
    "This key has no such model. /v1/models lists its models. Name one as `model` in a JSON body, "
    "or begin the path with /models/NAME/.",
)
TOO_LARGE = Refusal(413, "request_too_large", "A request may have at most 32 MiB.")
OVER_LIMIT = Refusal(429, "rate_limit_exceeded", "This key is over its requests per minute.")
NO_ANSWER = Refusal(503, "model_unavailable", "No replica of this model answered. Try again.")
NO_REPLICA = Refusal(503, "model_unavailable", "This model has no ready replica yet. Try again.")
NO_ROOM = Refusal(
    503, "model_unavailable", "Too many requests are waiting for a replica already. Try again."
)
