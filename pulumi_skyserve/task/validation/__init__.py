"""Checks what a task may contain, and explains what it may not."""
