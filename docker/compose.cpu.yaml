# Serves on the CPU, through PoCL:
#   FENCEPOST_API_KEYS=your-key docker compose -f docker/compose.cpu.yaml up --build
name: fencepost

services:
  fencepost:
    build: ..
    command: [serve, --device, cpu]
    environment:
      FENCEPOST_API_KEYS: ${FENCEPOST_API_KEYS:?set it to the bearer keys that may use the service}
      # Each of these is passed on if it is set where Compose is run.
      FENCEPOST_GRPC_PORT:
      FENCEPOST_ADMIN_KEYS:
      FENCEPOST_ALLOW_KERNELS:
      FENCEPOST_ALLOW_UPLOADS:
      FENCEPOST_ALLOWED_ORIGINS:
      FENCEPOST_TRUSTED_PROXIES:
      FENCEPOST_CONFINEMENT:
      FENCEPOST_WORKERS:
      FENCEPOST_BUILDERS:
      FENCEPOST_LOG_FORMAT:
      FENCEPOST_MODELS_POLL_S:
      FENCEPOST_MAX_BODY_BYTES:
      FENCEPOST_MAX_PARTS:
      FENCEPOST_MAX_JSON_BYTES:
      FENCEPOST_MAX_JSON_VALUES:
      FENCEPOST_MAX_JSON_DEPTH:
      FENCEPOST_MAX_SOURCE_BYTES:
      FENCEPOST_MAX_SOURCE_TOKENS:
      FENCEPOST_MAX_TENSOR_BYTES:
      FENCEPOST_MAX_DATA_ELEMENTS:
      FENCEPOST_MAX_REPLY_BYTES:
      FENCEPOST_MAX_WORK_ITEMS:
      FENCEPOST_MAX_NODES:
      FENCEPOST_MAX_MODEL_NODES:
      FENCEPOST_MAX_VERIFY_BYTES:
      FENCEPOST_MAX_HOST_STEPS:
      FENCEPOST_MAX_IGNORE_RULES:
      FENCEPOST_MAX_REPEAT:
      FENCEPOST_MAX_REQUESTS:
      FENCEPOST_TIMEOUT_S:
      FENCEPOST_MAX_TIMEOUT_S:
      FENCEPOST_BUILD_TIMEOUT_S:
      FENCEPOST_TRANSFER_TIMEOUT_S:
      FENCEPOST_STOP_TIMEOUT_S:
      FENCEPOST_MAX_MEMORY_BYTES:
      FENCEPOST_MAX_WORKER_BYTES:
    # The server's budget of memory follows it.
    mem_limit: ${MEMORY:-24g}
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
    # Longer than FENCEPOST_STOP_TIMEOUT_S, so that SIGTERM can finish what was accepted.
    stop_grace_period: 750s
    restart: unless-stopped

volumes:
  models:
