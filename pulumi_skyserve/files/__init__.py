"""Local files: listing them, leaving out the ignored ones, and naming them by their content."""

from pulumi_skyserve.files.fingerprints import Changes, changes
from pulumi_skyserve.files.packing import Archive, fit, pack
from pulumi_skyserve.files.pinning import pin
from pulumi_skyserve.files.tree import Entry, Tree, permissions, scan, scan_copy
