# An application with ampfuse as its sidecar. It needs Kubernetes 1.29 or later. Replace both images.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-ampfuse
data:
  ampfuse.yaml: |
    # The proxy and the admin API stay on the pod's loopback. This port is for the kubelet and Prometheus.
    # It takes both IPv4 and IPv6. On nodes whose kernel has no IPv6 at all, write 0.0.0.0:9130.
    metrics:
      listen: "[::]:9130"
    drain: 20s
    upstreams:
      payments:
        url: https://api.pay.example/v1
        timeout: 2s
        trip: {consecutive: 5}
        open_for: 30s
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels:
      app: shop
  template:
    metadata:
      labels:
        app: shop
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9130"
    spec:
      # The application's own shutdown, and then the drain, must both fit.
      terminationGracePeriodSeconds: 60
      initContainers:
        # With this restart policy it is a sidecar: it starts before the application, and stops after it.
        - name: ampfuse
          restartPolicy: Always
          image: registry.example/ampfuse:0.2.0
          args: [run, --config, /etc/ampfuse/ampfuse.yaml, --workers, "1", --log-format, json]
          ports:
            - name: ampfuse-metrics
              containerPort: 9130
          startupProbe:
            httpGet: {path: /healthz, port: 9130}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: 9130}
            periodSeconds: 10
          resources:
            requests: {cpu: 50m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # The whole folder: a subPath mount never sees a change, and so would never be reloaded.
            - name: ampfuse
              mountPath: /etc/ampfuse
              readOnly: true
      containers:
        - name: shop
          image: registry.example/shop:1.0.0
          env:
            - name: PAYMENTS_URL
              value: http://127.0.0.1:3129/payments
      volumes:
        - name: ampfuse
          configMap:
            name: shop-ampfuse
