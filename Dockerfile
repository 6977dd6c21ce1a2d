# Any Debian or Ubuntu image whose python3 is 3.11 or later and can make a venv with pip.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
# `cluster` adds Ray Serve.
ARG EXTRAS=
RUN python3 -m venv /opt/fencepost
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY app app
COPY examples examples
COPY kernels kernels
COPY schemas schemas
RUN /opt/fencepost/bin/pip install --no-cache-dir --constraint requirements.lock ".${EXTRAS:+[$EXTRAS]}"

FROM ${BASE_IMAGE}
# More of Debian's drivers, for a GPU in /dev/dri: intel-opencl-icd, mesa-opencl-icd or both.
ARG DRIVERS=
# NVIDIA's container toolkit mounts the driver's library, but not the file that names it to the OpenCL loader.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends pocl-opencl-icd tini ${DRIVERS} \
    && rm -rf /var/lib/apt/lists/* \
    && echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd \
    && groupadd --gid 10001 fencepost \
    && useradd --uid 10001 --gid 10001 --home-dir /tmp --no-create-home fencepost \
    && install --directory --owner fencepost --group fencepost /models
COPY --from=build /opt/fencepost /opt/fencepost
COPY docker/ray /opt/fencepost/ray

# On this address the service refuses to start without FENCEPOST_API_KEYS.
# Drivers keep their caches under HOME, so with this one nothing is written outside /tmp and /models.
ENV FENCEPOST_HOST=0.0.0.0 \
    FENCEPOST_PORT=8000 \
    FENCEPOST_MODELS=/models \
    FENCEPOST_FETCH_POCL=false \
    HOME=/tmp \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PATH=/opt/fencepost/bin:$PATH
# Numbers, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
# The second is for gRPC, which is served with FENCEPOST_GRPC_PORT=8001.
EXPOSE 8000 8001

# The probe reads the port from FENCEPOST_PORT, so change it there rather than with --port.
# It uses http.client because urllib would obey a proxy variable.
HEALTHCHECK --interval=30s --timeout=5s --start-period=60s CMD ["python", "-c", "\
import http.client, os, sys; \
server = http.client.HTTPConnection('127.0.0.1', int(os.environ['FENCEPOST_PORT'])); \
server.request('GET', '/v2/health/ready'); \
sys.exit(server.getresponse().status != 200)"]

# A worker that is killed in mid-build orphans its linker. Tini reaps that, and passes signals on to the server.
ENTRYPOINT ["tini", "-s", "--", "fencepost"]
CMD ["serve"]
