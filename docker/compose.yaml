# docker compose -f docker/compose.yaml up cpu     (or: up cuda)
name: frcnn

x-service: &service
  ports: ["127.0.0.1:8000:8000"]
  environment: [FRCNN_API_KEY]
  restart: unless-stopped
  stop_grace_period: 90s

services:
  cpu:
    <<: *service
    image: frcnn-serve:cpu
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        MODEL: ${MODEL:-resnet50-lite}

  cuda:
    <<: *service
    profiles: [cuda]
    image: frcnn-serve:cuda
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        MODEL: ${MODEL:-resnet50-fpn-v2}
        TORCH_SOURCE: "" # pip's default build of torch for Linux brings the CUDA libraries.
    environment: [FRCNN_API_KEY, FRCNN_DEVICE=cuda]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]
