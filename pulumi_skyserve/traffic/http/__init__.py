"""HTTP/1 as bytes: what to pass on, and where a message ends. Nothing here does I/O."""
