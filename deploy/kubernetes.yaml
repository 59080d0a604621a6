apiVersion: apps/v1
kind: Deployment
metadata:
  name: frcnn
spec:
  selector:
    matchLabels: { app: frcnn }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app: frcnn }
    spec:
      automountServiceAccountToken: false
      # Or a Service named frcnn would set FRCNN_PORT to a tcp:// address.
      enableServiceLinks: false
      # The drain, --shutdown-seconds and five seconds more, with room to spare.
      terminationGracePeriodSeconds: 110
      containers:
        - name: frcnn
          image: frcnn-serve:cpu # Push the image to your registry, and name it here.
          ports:
            - { name: http, containerPort: 8000 }
          env:
            - name: FRCNN_DRAIN_SECONDS # Time for the cluster to stop sending work.
              value: "10"
            - name: FRCNN_API_KEY
              valueFrom:
                secretKeyRef: { name: frcnn, key: api-key, optional: true }
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { cpu: "2", memory: 4Gi }
          startupProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
apiVersion: v1
kind: Service
metadata:
  name: frcnn
spec:
  selector: { app: frcnn }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: frcnn
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: frcnn }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 70 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: frcnn
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: frcnn }
