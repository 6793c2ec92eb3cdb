apiVersion: v1
kind: ServiceAccount
metadata:
  name: batchgate
  annotations:
    # The managed identity that has a federated credential for this service account.
    azure.workload.identity/client-id: 00000000-0000-0000-0000-000000000000
automountServiceAccountToken: false  # Workload identity mounts a token of its own.
