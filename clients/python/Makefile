# The top-level `make lint` and `make test` check this client.
.PHONY: conformance

conformance:
	../../.venv/bin/python examples/conformance.py
