description: Keeps a stack's services and pools within a budget.
runtime:
  name: python
  options:
    virtualenv: venv
