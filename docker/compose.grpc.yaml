# Adds gRPC to any of the others:
#   FENCEPOST_API_KEYS=your-key docker compose -f docker/compose.cpu.yaml -f docker/compose.grpc.yaml up --build
services:
  fencepost:
    environment:
      FENCEPOST_GRPC_PORT: "8001"
    ports:
      - "127.0.0.1:8001:8001"
