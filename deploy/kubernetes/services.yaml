apiVersion: v1
kind: Service
metadata:
  name: batchgate
spec:
  selector: {app.kubernetes.io/name: batchgate, app.kubernetes.io/component: gateway}
  ports:
    - {name: tls-grpc, port: 50051, targetPort: grpc}
---
# Resolves to every ready replica, for a proxy that picks one itself.
apiVersion: v1
kind: Service
metadata:
  name: batchgate-replicas
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: batchgate, app.kubernetes.io/component: gateway}
  ports:
    - {name: tls-grpc, port: 50051, targetPort: grpc}
