"""The resource types, which convert between Pulumi's properties and `lifecycle`'s types.

The dynamic providers and the plugin are both thin wrappers around these handlers, and so share one
state format.
"""
