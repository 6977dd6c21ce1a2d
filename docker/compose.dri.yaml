# Serves on an Intel or AMD GPU, and never falls back to the CPU.
#   export RENDER_GID=$(stat -c %g /dev/dri/renderD128)
#   FENCEPOST_API_KEYS=your-key docker compose -f docker/compose.dri.yaml up --build
name: fencepost

services:
  fencepost:
    extends:
      file: compose.cpu.yaml
      service: fencepost
    build:
      context: ..
      args:
        # Mesa drives both. Intel's own driver is intel-opencl-icd.
        DRIVERS: ${DRIVERS:-mesa-opencl-icd}
    command: [serve, --device, gpu]
    devices:
      - /dev/dri:/dev/dri
    group_add:
      - ${RENDER_GID:?set it to the number of the group that owns /dev/dri/renderD128}

volumes:
  models:
