"""The simulation. It knows nothing of HTTP, and changes only in a method call or a timeline event."""
