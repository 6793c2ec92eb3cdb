"""The gRPC side: handlers, page tokens and the error table."""
