"""The client of Batch's REST API."""
