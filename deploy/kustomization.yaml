# kubernetes.yaml, changed for GPUs: kubectl apply -k deploy
resources: [kubernetes.yaml]
images:
  - { name: frcnn-serve, newName: frcnn-serve, newTag: cuda } # Name your CUDA image here.
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: frcnn
      spec:
        strategy:
          rollingUpdate: { maxUnavailable: 1, maxSurge: 0 }
        template:
          spec:
            containers:
              - name: frcnn
                env:
                  - { name: FRCNN_DEVICE, value: cuda }
                resources:
                  requests: { cpu: "8", memory: 8Gi }
                  limits: { cpu: "8", memory: 8Gi, nvidia.com/gpu: 1 }
  - patch: |
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      metadata:
        name: frcnn
      spec:
        metrics:
          - type: Pods
            pods:
              metric: { name: frcnn_queue_depth }
              target: { type: AverageValue, averageValue: "4" }
