# It takes no calls. There is never a second one, not even in a rollout: that would double every sum.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: batchgate-exporter
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: batchgate, app.kubernetes.io/component: exporter}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: batchgate
        app.kubernetes.io/component: exporter
        azure.workload.identity/use: "true"
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      serviceAccountName: batchgate
      enableServiceLinks: false  # They would add BATCHGATE_ variables.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: batchgate
          image: registry.example.com/batchgate:0.1.0
          env:
            - {name: BATCHGATE_CONFIG, value: /etc/batchgate/config/batchgate.toml}
            - {name: BATCHGATE_LISTEN, value: "127.0.0.1:50051"}
            - {name: BATCHGATE_METRICS_LISTEN, value: ":9464"}
            - {name: BATCHGATE_EXPORT, value: "true"}
            - {name: BATCHGATE_EXPORT_JOBS, value: ""}  # Patterns of the jobs that get counters.
            - {name: BATCHGATE_EXPORT_LABELS, value: ""}  # Metadata that becomes labels, such as team.
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/batchgate/config, readOnly: true}
      volumes:
        - name: config
          configMap: {name: batchgate}
---
# Its metrics show pool and job ids and the chosen metadata, with no token. The kubelet's probes pass regardless.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: batchgate-exporter
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: batchgate, app.kubernetes.io/component: exporter}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}  # Where your Prometheus runs.
      ports: [{port: metrics}]
