"""The resources as dynamic providers: the default, which needs no plugin."""
