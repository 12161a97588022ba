"""Pinning a task's model, git workdir and images, so that one version is one set of bytes."""
