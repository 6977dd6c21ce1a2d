# Fencepost on Ray Serve, with a GPU for each replica:
#   docker/ray/quiet serve run --address auto docker/ray/serve.yaml
# Replicas take their FENCEPOST_* variables, keys included, from where `ray start` was run.
http_options:
  # Beyond loopback, replicas refuse to start without a key. Left out, it would be 0.0.0.0.
  host: 127.0.0.1
  port: 8000

applications:
  - name: fencepost
    import_path: app.cluster:build
    args:
      replicas: 2
      # Or cpu. With gpu, a replica whose GPU does not work fails to start.
      device: gpu
