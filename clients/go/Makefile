# The checkout's own buf serves if there is none on PATH.
BUF ?= $(or $(shell command -v buf),$(wildcard $(CURDIR)/../../.venv/bin/buf),buf)

.PHONY: check generate conformance

check: generate
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	go mod tidy -diff
	go vet ./...
	go test -timeout 60s ./...
	go build -o bin/ ./internal/conformance

# The plugins are compiled first, so that a cold build does not count against buf's time limit.
generate:
	go tool protoc-gen-go --version
	go tool protoc-gen-go-grpc --version
	cd ../.. && "$(BUF)" generate

conformance:
	@bin/conformance
