"""What a client may send: Batch's request bodies, with the defaults that the service fills in."""
