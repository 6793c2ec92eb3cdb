apiVersion: apps/v1
kind: Deployment
metadata:
  name: batchgate
spec:
  replicas: 3
  minReadySeconds: 10
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: batchgate, app.kubernetes.io/component: gateway}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: batchgate
        app.kubernetes.io/component: gateway
        azure.workload.identity/use: "true"
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      serviceAccountName: batchgate
      enableServiceLinks: false  # They would add BATCHGATE_ variables.
      terminationGracePeriodSeconds: 45  # The preStop pause, then up to 25 s for calls in flight.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: batchgate, app.kubernetes.io/component: gateway}
      containers:
        - name: batchgate
          image: registry.example.com/batchgate:0.1.0
          env:
            - {name: BATCHGATE_CONFIG, value: /etc/batchgate/config/batchgate.toml}
            - {name: BATCHGATE_LISTEN, value: ":50051"}
            - {name: BATCHGATE_METRICS_LISTEN, value: ":9464"}
            - {name: BATCHGATE_TLS_CERT_FILE, value: /etc/batchgate/tls/tls.crt}
            - {name: BATCHGATE_TLS_KEY_FILE, value: /etc/batchgate/tls/tls.key}
          ports:
            - {name: grpc, containerPort: 50051}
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
          lifecycle:
            preStop:
              sleep: {seconds: 10}  # It serves on while the cluster stops sending it new calls.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:  # Whole folders: Kubernetes never renews a file mounted by subPath.
            - {name: config, mountPath: /etc/batchgate/config, readOnly: true}
            - {name: tls, mountPath: /etc/batchgate/tls, readOnly: true}
      volumes:
        - name: config
          configMap: {name: batchgate}
        - name: tls
          secret: {secretName: batchgate-tls}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: batchgate
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: batchgate, app.kubernetes.io/component: gateway}
