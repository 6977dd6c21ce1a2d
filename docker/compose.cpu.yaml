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
      FENCEPOST_CONFINEMENT: ${FENCEPOST_CONFINEMENT:-available}
      # Half the container's, so that one job is refused before the whole is killed.
      FENCEPOST_MAX_WORKER_BYTES: "8589934592"
    mem_limit: 16g
    pids_limit: 2048
    ports:
      - "127.0.0.1:8000:8000"
    volumes:
      - models:/models
    read_only: true
    # PoCL loads the kernels that it builds from here, and Docker's default is noexec.
    tmpfs: ["/tmp:exec,mode=1777,size=4g"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than a build and a run may take, so that SIGTERM can finish what was accepted.
    stop_grace_period: 750s
    restart: unless-stopped

volumes:
  models:
