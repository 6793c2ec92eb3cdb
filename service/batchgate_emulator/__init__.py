"""A local Azure Batch."""
