"""What a task may hold, and the words for what it may not."""
