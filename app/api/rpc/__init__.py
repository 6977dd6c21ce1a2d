"""The Open Inference Protocol over gRPC. Nothing here is imported unless the server has a port for it."""
