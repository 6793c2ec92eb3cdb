.PHONY: check conformance

check: node_modules/.package-lock.json
	npm run build
	npm test

conformance:
	@node dist/examples/conformance.js

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --no-audit --no-fund
