# Serves on every NVIDIA GPU, and never falls back to the CPU. The host needs NVIDIA's container toolkit.
#   FENCEPOST_API_KEYS=your-key docker compose -f docker/compose.nvidia.yaml up --build
name: fencepost

services:
  fencepost:
    extends:
      file: compose.cpu.yaml
      service: fencepost
    command: [serve, --device, gpu]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, compute, utility]

volumes:
  models:
