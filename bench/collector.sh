#!/bin/bash
# Times a burst of 10,000 records from 2,000 senders, on loopback, and gives the collector's peak
# memory. The senders, munged and the collector share this machine's cores.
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
scripts/cluster down "$dir"
