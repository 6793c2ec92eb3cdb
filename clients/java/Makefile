# Maven writes the dependencies' paths to target/classpath.
LIBRARY = target/classes:$$(cat target/classpath)

.PHONY: check conformance monitor

check:  ## Generate the stubs, compile with warnings as errors and run the unit tests
	mvn --batch-mode --no-transfer-progress package dependency:build-classpath
	javac -Xlint:all -Werror --release 17 -cp "$(LIBRARY)" -d target/examples examples/*.java

conformance:  ## Run the built conformance program
	@exec java -cp "target/examples:$(LIBRARY)" Conformance

monitor:  ## Run the built example; pass JOB [HOST:PORT] in ARGS
	@exec java -cp "target/examples:$(LIBRARY)" Monitor $(ARGS)
