# Any Debian or Ubuntu image whose python3 is 3.11 or later and can make a venv with pip.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
RUN python3 -m venv /opt/fencepost
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY app app
COPY examples examples
COPY kernels kernels
COPY schemas schemas
RUN /opt/fencepost/bin/pip install --no-cache-dir --constraint requirements.lock .

FROM ${BASE_IMAGE}
# NVIDIA's container toolkit mounts the driver's library, but not the file that names it to the OpenCL loader.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends pocl-opencl-icd \
    && rm -rf /var/lib/apt/lists/* \
    && echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd \
    && useradd --uid 10001 --create-home fencepost \
    && install --directory --owner fencepost /models
COPY --from=build /opt/fencepost /opt/fencepost

# On this address the service refuses to start without FENCEPOST_API_KEYS.
ENV FENCEPOST_HOST=0.0.0.0 \
    FENCEPOST_PORT=8000 \
    FENCEPOST_MODELS=/models \
    FENCEPOST_FETCH_POCL=false \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PATH=/opt/fencepost/bin:$PATH
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001
WORKDIR /home/fencepost
EXPOSE 8000

# The probe reads the port from FENCEPOST_PORT, so change it there rather than with --port.
# It uses http.client because urllib would obey a proxy variable.
HEALTHCHECK --interval=30s --timeout=5s --start-period=60s CMD ["python", "-c", "\
import http.client, os, sys; \
server = http.client.HTTPConnection('127.0.0.1', int(os.environ['FENCEPOST_PORT'])); \
server.request('GET', '/v2/health/ready'); \
sys.exit(server.getresponse().status != 200)"]

ENTRYPOINT ["fencepost"]
CMD ["serve"]
