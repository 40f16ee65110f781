#!/usr/bin/env bash
# Usage: cluster/tls.sh FILE.yaml
#
# Writes a Dask configuration that holds a new key and certificate, valid for a year. The
# scheduler, the workers and the clients all read this one file, and refuse anyone without it.
# A file that exists is kept, so that a cluster can be started again.
set -euo pipefail
file=${1:?usage: cluster/tls.sh FILE.yaml}
[[ $file == *.yaml ]] || { echo "Dask reads only *.yaml, not $file" >&2; exit 2; }
[[ -e $file ]] && exit 0

key=$(openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256)
certificate=$(openssl req -x509 -key <(echo "$key") -subj /CN=distlin -days 365)
indent() { sed 's/^/          /' <<<"$1"; }

umask 077
cat >"$file" <<YAML
distributed:
  comm:
    default-scheme: tls
    require-encryption: true
    tls:
      ca-file: &certificate |
$(indent "$certificate")
      scheduler: &identity
        cert: *certificate
        key: |
$(indent "$key")
      worker: *identity
      client: *identity
  nanny:
    pre-spawn-environ:
      MALLOC_TRIM_THRESHOLD_: null  # Under Dask's value, each new array needs fresh pages.
YAML
