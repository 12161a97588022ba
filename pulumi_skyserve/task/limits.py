"""The largest inputs that are accepted. `docs/reference/task-files.md` states them for users."""

FILE_BYTES = 1 << 20
DEPTH = 64

# These two apply after aliases and variables are expanded.
VALUES = 100_000
CHARACTERS = 4 << 20

CANDIDATES = 1_000
#: For each count of replicas, workers or nodes.
COUNT = 10_000

TREE_ENTRIES = 200_000
TREE_BYTES = 50 << 30
