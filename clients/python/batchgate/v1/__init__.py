"""The stubs generated from protos/batchgate/v1."""
