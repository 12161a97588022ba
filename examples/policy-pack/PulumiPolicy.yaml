description: Caps the replicas of every SkyServe service.
runtime:
  name: python
  options:
    virtualenv: venv
