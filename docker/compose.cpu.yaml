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
    read_only: true
    # PoCL loads the kernels that it builds from here, and Docker's default is noexec.
    tmpfs: ["/tmp:exec,mode=1777"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than a build and a run may take, so that SIGTERM can finish what was accepted.
    stop_grace_period: 750s
    restart: unless-stopped

volumes:
  models:
