#!/bin/bash
# Times a burst of 10,000 records from 2,000 senders, on loopback, and gives the collector's peak
# memory. The senders, munged and the collector share this machine's cores. Then times a user's
# `gpuacct job` through a collector that has nothing else to do.
set -euo pipefail
dir=$1
for _ in 1 2 3; do
    scripts/cluster up "$dir" --collector
    install target/release/examples/burst "$dir/bin"
    # shellcheck disable=SC2016 # expanded in the cluster
    scripts/cluster exec "$dir" bash -ec 'ulimit -n 8192; burst
        awk "/VmHWM/ { printf \"the collector peaked at %.0f MB\n\", \$2 / 1e3 }" /proc/$(<../run/collector.pid)/status
        gpuacct db check'
done
scripts/cluster up "$dir" --collector
# shellcheck disable=SC2016 # expanded in the cluster
scripts/cluster exec "$dir" -u alice bash -ec 'srun --gres=gpu:1 gpusim load 6 --busy 80
    until gpuacct job 1 | grep -q COMPLETED; do sleep 0.2; done
    for _ in {1..201}; do
        started=${EPOCHREALTIME/./}; gpuacct job 1 >/dev/null; echo $((${EPOCHREALTIME/./} - started))
    done | sort -n | awk "NR == 101 { printf \"gpuacct job takes %.1f ms\n\", \$1 / 1e3 }"'
scripts/cluster down "$dir"
