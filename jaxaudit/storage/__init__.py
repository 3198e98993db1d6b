"""Files that are whole or absent, and locks that end with their holder, on disks and in buckets."""
