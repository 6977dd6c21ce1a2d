# Any Debian or Ubuntu image whose python3 is, or would be installed as, 3.11 or later.
ARG BASE_IMAGE=debian:trixie-slim

FROM ${BASE_IMAGE} AS base
# `fencepost run` gives a program the OpenCL loader, and finds the lines of its calls with binutils' addr2line.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends binutils ca-certificates ocl-icd-libopencl1 python3 tini \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev python3-venv
# `cluster` adds Ray Serve.
ARG EXTRAS=
RUN python3 -m venv /opt/fencepost
WORKDIR /source
COPY pyproject.toml requirements.lock README.md scripts/bundle.py ./
COPY app app
COPY examples examples
COPY kernels kernels
COPY schemas schemas
# PoCL is conda-forge's, since Debian's is older than 7, and builds checked kernels with barriers unoptimised.
# It is not registered with the loader, so a GPU's workers never load it.
RUN /opt/fencepost/bin/pip install --no-cache-dir --constraint requirements.lock ".[cpu${EXTRAS:+,$EXTRAS}]" \
    && /opt/fencepost/bin/python -I bundle.py

FROM base
# Debian's drivers for a GPU in /dev/dri: intel-opencl-icd, mesa-opencl-icd or both.
ARG DRIVERS=
COPY docker/install-drivers /usr/local/sbin/
# NVIDIA's container toolkit mounts the driver's library, but not the file that names it to the OpenCL loader.
RUN install-drivers ${DRIVERS} \
    && mkdir -p /etc/OpenCL/vendors \
    && echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd \
    && groupadd --gid 10001 fencepost \
    && useradd --uid 10001 --gid 10001 --home-dir /tmp --no-create-home fencepost \
    && install --directory --owner fencepost --group fencepost /models
COPY --from=build /opt/fencepost /opt/fencepost
COPY docker/ray /opt/fencepost/ray

# On this address the service refuses to start without FENCEPOST_API_KEYS.
# Drivers keep their caches under HOME, so with this one nothing is written outside /tmp and /models.
# GKE mounts NVIDIA's driver in /usr/local/nvidia, where the dynamic linker would not look.
# Mesa's Rusticl lists no GPU until it is told to.
ENV FENCEPOST_HOST=0.0.0.0 \
    FENCEPOST_PORT=8000 \
    FENCEPOST_MODELS=/models \
    FENCEPOST_FETCH_POCL=false \
    HOME=/tmp \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PATH=/opt/fencepost/bin:$PATH \
    RUSTICL_ENABLE=iris,radeonsi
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
