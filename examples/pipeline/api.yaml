service:
  readiness_probe: /health

resources:
  ports: 8080

workdir: app

run: exec python3 server.py
