"""The benchmarks at Batch's modelled pace."""
