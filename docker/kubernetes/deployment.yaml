# Two servers, each with an NVIDIA GPU, on one folder of models. Name your image below, and then:
#   kubectl create secret generic fencepost --from-literal=api-keys=KEY --from-literal=admin-keys=ADMIN-KEY
#   kubectl apply -f docker/kubernetes
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fencepost
spec:
  replicas: 2
  # A new pod would wait for ever where there is no spare GPU.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: fencepost}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fencepost}
    spec:
      # Or else the Service would set FENCEPOST_PORT, to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Longer than preStop and FENCEPOST_STOP_TIMEOUT_S, so that SIGTERM can finish what was accepted.
      terminationGracePeriodSeconds: 750
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: fencepost
          image: fencepost:0.1.0
          args: [serve, --device, gpu]
          env:
            - name: FENCEPOST_API_KEYS
              valueFrom:
                secretKeyRef: {name: fencepost, key: api-keys}
            - name: FENCEPOST_ADMIN_KEYS
              valueFrom:
                secretKeyRef: {name: fencepost, key: admin-keys, optional: true}
            - name: FENCEPOST_GRPC_PORT
              value: "8001"
            - name: FENCEPOST_MODELS_POLL_S
              value: "2"
            - name: FENCEPOST_CONFINEMENT
              value: required
            # GKE mounts the driver here. The image sets this too, so keep it if you add a folder.
            - name: LD_LIBRARY_PATH
              value: /usr/local/nvidia/lib64
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
          resources:
            requests: {cpu: "2", memory: 16Gi}
            # The server's budget of memory follows this limit.
            limits: {memory: 48Gi, nvidia.com/gpu: 1}
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          # Patient, since a server is unready, but still answers, while a replaced worker gets its models again.
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Requests still arrive for a moment after a pod is told to stop.
            preStop:
              exec:
                command: [sleep, "5"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: fencepost-models}
        - name: tmp
          emptyDir: {sizeLimit: 8Gi}
