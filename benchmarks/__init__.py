"""Each figure in docs/reference/performance.md, beside its baseline. Run `make bench`."""
