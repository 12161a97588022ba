"""Taking charge of one live replica."""
