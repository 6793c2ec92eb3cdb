ARG BASE=python:3.13-slim

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml requirements-dev.lock README.md ./
COPY clients/python clients/python
COPY service service
RUN python3 -m venv /opt/batchgate && /opt/batchgate/bin/pip install --no-cache-dir --constraint requirements-dev.lock .

FROM ${BASE}
COPY --from=build /opt/batchgate /opt/batchgate
ENV PATH=/opt/batchgate/bin:$PATH BATCHGATE_LISTEN=0.0.0.0:50051
USER 65532:65532
EXPOSE 50051
ENTRYPOINT ["batchgate"]
CMD ["serve"]
