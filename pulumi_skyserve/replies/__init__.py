"""Reading and judging the replies to checks. Nothing here does I/O."""
