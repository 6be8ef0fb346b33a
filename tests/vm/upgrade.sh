#!/bin/bash
# Upgrades from an earlier release while a job runs, in the order that the manual gives. It runs as root in the machine.
# shellcheck source=tests/vm/common.sh
source /test/common.sh

dpkg -i /test/earlier/*.deb
cp /usr/bin/gpuacct /usr/bin/gpuacct-earlier
start_slurm
start_collector
finished=$(submit 'gpusim load 5 --busy 50')
await holds "$finished" '.state == "COMPLETED" and .gpu_util_percent > 0'
figures() { "$1" job "$finished" -P -n -o gpu_seconds,energy_joules,gpu_util_percent; }
before=$(figures gpuacct)
job=$(submit 'gpusim load 3000 --busy 80 --watts 233 & wait')
await holds "$job" '.gpu_util_percent > 50'
pid=$(sampler_pid)

# The collector has a host of its own at a real site, and nodes keep both of their earlier packages.
dpkg -i --force-confold /test/gpuacct_*.deb
await goes_on "$job"
ls /var/lib/gpuacct-collector/gpuacct.db.format*.backup
[[ $(sampler_pid) == "$pid" && $(figures gpuacct) == "$before" ]]
ok "the earlier sampler reports to the new collector, which has kept the earlier job"

[[ $(gpuacct-earlier job "$finished" 2>&1 || true) == *'upgrade gpuacct on this host'* ]]
ok "the earlier gpuacct is told to upgrade"

dpkg -i --force-confold /test/gpuacct-node_*.deb
await is_new_sampler "$pid"
goes_on "$job"
finish_with_all_energy "$job" "the upgrade in mid-job"
job=$(submit 'gpusim load 5 --busy 50')
await holds "$job" '.state == "COMPLETED" and .gpu_util_percent > 0'
grep "run: gpuacct job $job" "/tmp/slurm-$job.out"
[[ $(gpuacct jobs -P -n -o state | sort | uniq -c | xargs) == '3 COMPLETED' ]]
gpuacct doctor
gpuacct db check
ok "the next job is measured without a restart of slurmd, and no job is doubled"
echo "all passed"
