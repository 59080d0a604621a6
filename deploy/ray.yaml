# RAY_USAGE_STATS_ENABLED=0 serve run deploy/ray.yaml
http_options:
  host: 127.0.0.1 # 0.0.0.0 opens the service to the network.
  port: 8000
applications:
  - name: frcnn
    import_path: frcnn.service.cluster:build
    args:
      model: resnet50-lite
      runtime: { threads: 2 } # Match num_cpus. On a shared GPU, add gpu_memory_gb.
    deployments:
      - name: Replica
        ray_actor_options:
          num_cpus: 2
          num_gpus: 0 # 1 gives each replica a card.
        max_ongoing_requests: 4 # Ray fills the nearest replica first. On a GPU, try 32.
        max_queued_requests: 256
        autoscaling_config:
          min_replicas: 1
          max_replicas: 8
          target_ongoing_requests: 2 # On a GPU, try 16.
