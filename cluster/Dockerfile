# One image for the scheduler, the workers and the client. From the repository's root:
#   docker build -f cluster/Dockerfile -t distlin .
FROM python:3.12-slim

COPY pyproject.toml README.md /src/
COPY distlin /src/distlin
COPY cluster/tls.sh /usr/local/bin/
RUN pip install --no-cache-dir "/src[s3,xarray]" \
    && useradd --create-home --uid 1000 distlin \
    && install -d -o distlin /etc/dask

USER 1000
WORKDIR /home/distlin
# Compiled kernels are kept here. A volume at this path saves compiling them after each restart.
ENV DISTLIN_CACHE_DIR=/home/distlin/kernels
CMD ["distlin", "--help"]
