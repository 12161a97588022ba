"""Each type of resource, as the edge between Pulumi's properties and `lifecycle`'s types.

The dynamic providers and the plugin are both thin shells around these handlers, and so share
one state layout.
"""
