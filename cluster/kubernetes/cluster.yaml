# Dask's web servers have no login, so they stay on each pod's loopback, which
# `kubectl port-forward` reaches. Everything else is TLS.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: distlin
spec:
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: distlin
          args:
            - dask
            - scheduler
            - --host=tls://0.0.0.0:8786
            - --dashboard-address=127.0.0.1:8787
            - --preload=distlin.dashboard
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
          # The store's credentials, such as AWS_ACCESS_KEY_ID, for jobs started in this pod.
          envFrom:
            - secretRef: {name: distlin-store, optional: true}
          volumeMounts:
            - {name: tls, mountPath: /etc/dask, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: distlin-tls}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: distlin
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
  worker:
    replicas: 2
    spec:
      containers:
        - name: worker
          image: distlin
          args:
            - dask
            - worker
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=2
            - --memory-limit=4GiB
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          env:
            # Without this, the operator gives a tcp:// address.
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://distlin-scheduler:8786"}
          envFrom:
            - secretRef: {name: distlin-store, optional: true}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          volumeMounts:
            - {name: tls, mountPath: /etc/dask, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: distlin-tls}
