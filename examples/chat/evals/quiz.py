"""Fails unless the new version gets most of a quiz right, and no less of it than the live one."""

import json
import os
import sys
import urllib.request

QUIZ = {
    "What is the capital of Italy?": "Rome",
    "What is the capital of Japan?": "Tokyo",
    "What is the largest planet?": "Jupiter",
}
LEAST = 2


def ask(url: str, question: str) -> str:
    request = urllib.request.Request(
        f"{url}/v1/chat/completions",
        json.dumps({"messages": [{"role": "user", "content": question}]}).encode(),
        {"Authorization": f"Bearer {os.environ['API_KEY']}", "Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request, timeout=120) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]


def score(url: str) -> int:
    answers = {question: ask(url, question) for question in QUIZ}
    print(url, json.dumps(answers, indent=2))
    return sum(word in answers[question] for question, word in QUIZ.items())


live_url = os.environ.get("SKYSERVE_LIVE_URL")
needed = max(LEAST, score(live_url) if live_url else 0)
if (right := score(os.environ["SKYSERVE_NEW_URL"])) < needed:
    sys.exit(f"The new version got {right} of {len(QUIZ)} right, and needs {needed}.")
