"""What a run keeps on disk, and the rule that only our own files are ever replaced or deleted."""
