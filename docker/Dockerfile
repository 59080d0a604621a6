# One recipe for both images. compose.yaml has the arguments that make the CUDA one.
ARG BASE_IMAGE=docker.io/library/python:3.14-slim

FROM ${BASE_IMAGE} AS build
# The index that torch comes from; empty for pip's own. PyTorch's CPU build has no CUDA libraries.
ARG TORCH_SOURCE=https://download.pytorch.org/whl/cpu
ARG EXTRAS=""
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/venv/bin:$PATH FRCNN_CACHE_DIR=/opt/frcnn/cache
RUN python3 -m venv /opt/venv \
    && PIP_INDEX_URL="${TORCH_SOURCE}" pip install torch==2.16.0 torchvision==0.29.2
WORKDIR /source
COPY . .
# The project's own folder has no version to pin.
# hadolint ignore=DL3013
RUN pip install ".${EXTRAS:+[$EXTRAS]}"
# A catalogue name, or a file in docker/models. A model that does not load fails the build.
ARG MODEL=resnet50-lite
WORKDIR /opt/frcnn
RUN mkdir cache && cp -r /source/docker/models/. . && frcnn models --fetch "${MODEL}"

FROM ${BASE_IMAGE}
# Without a font, /draw cannot write a class name outside ASCII. Debian keeps no old versions to pin.
# hadolint ignore=DL3008
RUN if command -v apt-get; then \
        apt-get update && apt-get install -y --no-install-recommends fonts-dejavu-core \
        && rm -rf /var/lib/apt/lists/*; \
    fi
COPY docker/entrypoint.sh /opt/entrypoint.sh
COPY --from=build /opt/venv /opt/venv
COPY --from=build --chown=10001:10001 /opt/frcnn /opt/frcnn
ARG MODEL=resnet50-lite
ENV PATH=/opt/venv/bin:$PATH \
    FRCNN_CACHE_DIR=/opt/frcnn/cache \
    IMAGE_MODEL=${MODEL} \
    FRCNN_HOST=0.0.0.0 \
    FRCNN_PORT=8000
WORKDIR /opt/frcnn
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['FRCNN_PORT'])); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["/opt/entrypoint.sh"]
CMD ["serve"]
