service:
  readiness_probe: /health

resources:
  ports: 8080

envs:
  SYSTEM_PROMPT: You are a helpful assistant. Answer in one short sentence.
  MAX_TOKENS: 40

workdir: app

setup: |
  python3 -m venv ~/venv && ~/venv/bin/pip install --quiet --no-compile -r requirements.txt

run: exec ~/venv/bin/python server.py --port 8080
