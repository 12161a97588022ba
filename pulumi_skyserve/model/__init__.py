"""The values that the layers above pass to each other. Nothing here does I/O."""
