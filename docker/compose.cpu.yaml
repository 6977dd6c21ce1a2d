# Serves on the CPU, through PoCL:
#   FENCEPOST_API_KEYS=your-key docker compose -f docker/compose.cpu.yaml up --build
name: fencepost

services:
  fencepost:
    build: ..
    command: [serve, --device, cpu]
    environment:
      FENCEPOST_API_KEYS: ${FENCEPOST_API_KEYS:?set it to the bearer keys that may use the service}
      FENCEPOST_ADMIN_KEYS: ${FENCEPOST_ADMIN_KEYS:-}
    ports:
      - "127.0.0.1:8000:8000"
    volumes:
      - models:/models
    # A worker that is killed in mid-build orphans its linker, which something must reap.
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

volumes:
  models:
