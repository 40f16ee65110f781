#!/usr/bin/env bash
# Usage: cluster/hosts.sh FILE.yaml SCHEDULER_HOST WORKER_HOST...
#
# Starts a scheduler and workers over ssh, with TLS, and stops them when interrupted. Every host
# needs FILE.yaml (made here if it is new), the stores and Dask under the same paths.
#
#   DASK              the `dask` command on the hosts (default: the one on this PATH)
#   PORT              the scheduler's port (default: 8786)
#   WORKERS_PER_HOST  processes, which share the host's cores (default: Dask chooses)
#   RSH               what runs a command on a host (default: ssh -tt, which ends it when ssh ends)
set -euo pipefail
(($# >= 3)) || { sed -n '2,10s/^# \?//p' "$0" >&2; exit 2; }
"$(dirname "$0")/tls.sh" "$1"
config=$(realpath "$1") scheduler=$2 port=${PORT:-8786}
dask=${DASK:-$(command -v dask)} || { echo "dask is not on PATH; set DASK" >&2; exit 2; }
read -ra rsh <<<"${RSH:-ssh -tt}"
shift 2

start_on() {
    local host=$1
    shift
    "${rsh[@]}" "$host" "$(printf '%q ' exec env "DASK_CONFIG=$config" "$dask" "$@")" </dev/null &
}
trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT

# Dask's web servers have no login, so they stay on loopback.
start_on "$scheduler" scheduler --host "tls://$scheduler:$port" --dashboard-address 127.0.0.1:8787 \
    --preload distlin.dashboard
scheduler_job=$!
for host; do
    start_on "$host" worker "tls://$scheduler:$port" --nworkers "${WORKERS_PER_HOST:-auto}" \
        --no-dashboard --dashboard-address 127.0.0.1:0
done

printf 'Run jobs with: DASK_CONFIG=%q distlin run ... --scheduler %q\n' \
    "$config" "tls://$scheduler:$port"
wait "$scheduler_job"
