# A scheduler, workers and an S3 store on one machine:
#   S3_SECRET=... docker compose -f cluster/compose/compose.yaml up --build --detach
# Only the dashboard and the store are published, and only on 127.0.0.1.
name: distlin

x-distlin: &distlin
  build:
    context: ../..
    dockerfile: cluster/Dockerfile
  environment:
    AWS_ACCESS_KEY_ID: distlin
    AWS_SECRET_ACCESS_KEY: &secret ${S3_SECRET:?choose a secret key for the store}
    AWS_ENDPOINT_URL: http://s3:8333
  volumes:
    - keys:/etc/dask
  depends_on:
    keys:
      condition: service_completed_successfully
    s3:
      condition: service_started

services:
  keys:
    <<: *distlin
    command: [tls.sh, /etc/dask/tls.yaml]
    depends_on: {}

  scheduler:
    <<: *distlin
    command:
      - dask
      - scheduler
      - --host=tls://scheduler:8786
      - --dashboard-address=scheduler:8787
      - --preload=distlin.dashboard
    ports:
      - 127.0.0.1:8787:8787

  worker:
    <<: *distlin
    command:
      [dask, worker, "tls://scheduler:8786", --nthreads, "2", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    deploy:
      replicas: ${WORKERS:-2}

  # docker compose run --rm client run eigh s3://distlin/in.zarr -o s3://distlin/out.zarr \
  #     --scheduler tls://scheduler:8786
  client:
    <<: *distlin
    entrypoint: [distlin]
    command: [--help]
    profiles: [client]

  s3:
    image: chrislusf/seaweedfs:4.18
    command: [mini, -dir=/data]
    environment:
      AWS_ACCESS_KEY_ID: distlin
      AWS_SECRET_ACCESS_KEY: *secret
    volumes:
      - data:/data
    ports:
      - 127.0.0.1:8333:8333

volumes:
  keys:
  data:
