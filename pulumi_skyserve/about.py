"""The version of the package."""

VERSION = "0.1.0"
#: Raised when the local controller's processes change and the version doesn't, so that those that
#: are running are replaced.
GENERATION = 1
BUILD = f"{VERSION}+{GENERATION}"
