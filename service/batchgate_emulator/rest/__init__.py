"""Batch's REST API over the model: one module per resource, holding its operations and its JSON."""
