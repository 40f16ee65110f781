# With the Dask operator installed, and the image of cluster/Dockerfile named below:
#   cluster/tls.sh cluster/kubernetes/tls.yaml && kubectl apply -k cluster/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cluster.yaml
images:
  - name: distlin
    newName: registry.example.com/distlin
    newTag: latest
secretGenerator:
  - name: distlin-tls
    files: [tls.yaml]
generatorOptions:
  disableNameSuffixHash: true
