apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fencepost-models
spec:
  # This needs a storage class such as NFS or CephFS. For one replica, ReadWriteOnce will do.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
