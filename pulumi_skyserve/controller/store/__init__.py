"""What the local controller keeps on disk: its database, files and logs."""
