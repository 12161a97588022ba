"""The ssh:// transport, which reaches a skylet through the `ssh` command of the user."""
