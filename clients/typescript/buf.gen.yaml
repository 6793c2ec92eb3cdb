version: v2
clean: true
inputs:
  - directory: ../../protos
  - directory: proto
plugins:
  - local: protoc-gen-es
    out: src/gen
    strategy: all
    opt: [target=ts, import_extension=js]
