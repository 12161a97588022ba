"""The ssh:// transport, which reaches a skylet through the user's own `ssh` command."""
