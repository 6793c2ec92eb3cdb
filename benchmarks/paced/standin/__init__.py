"""A stand-in for Batch that takes the modelled time over each request, run as a process of its own."""
