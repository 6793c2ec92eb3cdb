"""The Python client of batchgate. The generated stubs are in `batchgate.v1`."""
