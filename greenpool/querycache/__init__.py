"""The query cache: which results may be kept, and where they are kept."""
