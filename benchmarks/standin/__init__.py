"""A fast stand-in for Batch, run as a process of its own. It answers only what the benchmarks ask."""
