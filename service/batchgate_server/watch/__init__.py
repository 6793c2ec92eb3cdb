"""Shared pollers of Batch, and the subscriptions that read them."""
