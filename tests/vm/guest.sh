#!/bin/bash
# Installs the packages, uses them, and removes them. It runs as root in the machine.
# shellcheck source=tests/vm/common.sh
source /test/common.sh

# As the manual says to, and without PrologFlags at first.
dpkg -i /test/*.deb
await pgrep -x gpuacct-sampler
[[ $(journalctl --no-pager) != *slurmstepd.scope* ]] # that is left to slurmd
doctor=$(gpuacct doctor --node n1 || echo "status $?")
echo "$doctor"
[[ $doctor == *'fix: add PrologFlags=Alloc'*'status 1' ]]
start_slurm
gpuacct doctor
man -w gpuacct gpuacct-job gpuacct-sampler
systemd-analyze verify /usr/lib/systemd/system/gpuacct-*
ok "the packages install, and doctor finds what is missing, under $(slurmd -V)"

job=$(submit '/usr/bin/time -f "%U %S" -o /tmp/times dd if=/dev/zero of=/dev/null bs=300M count=40; gpusim load 3 --busy 50; gpuacct progress 7 steps')
await holds "$job" '.state == "COMPLETED" and .progress[0].count == 7'
gpuacct job "$job"
cpu_s=$(awk '{ print $1 + $2 }' /tmp/times)
holds "$job" ".cpu_seconds >= $cpu_s - 0.1 and .cpu_seconds < $cpu_s * 1.1 + 3"
holds "$job" '.peak_host_memory_bytes / 1048576 | . > 300 and . < 340'
ok "dd took $cpu_s s of CPU and 300 MiB; gpuacct says $(gpuacct job "$job" -P -n -o cpu_seconds,peak_host_memory_bytes)"

job=$(submit 'gpusim load 3000 --busy 80 --watts 233 & wait')
await holds "$job" '.gpu_util_percent > 50'
pid=$(sampler_pid)
systemctl restart slurmd
systemctl is-active slurmd
goes_on "$job"
[[ $(sampler_pid) == "$pid" ]]
ok "slurmd restarts while a job is being sampled"

kill -KILL "$pid"
await is_new_sampler "$pid"
goes_on "$job"
ok "systemd brings a killed sampler back"

pid=$(sampler_pid)
dpkg -i /test/*.deb
await is_new_sampler "$pid"
goes_on "$job"
finish_with_all_energy "$job" "installing again in mid-job"

systemctl stop gpuacct-sampler
job=$(submit 'gpusim load 5 --busy 50')
await holds "$job" '.state == "COMPLETED" and .gpu_util_percent > 0'
grep -q gpuacct-sampler.service "/proc/$(pgrep -x gpuacct-sampler)/cgroup"
systemctl restart slurmd
ok "a hook starts a stopped sampler in its own unit"

start_collector
systemctl start gpuacct-notify.timer gpuacct-reconcile.timer gpuacct-reclaim.timer
job=$(submit 'gpusim load 5 --busy 50')
await holds "$job" '.state == "COMPLETED" and .gpu_util_percent > 0'
runuser -u alice -- gpuacct job "$job"
systemctl start gpuacct-notify gpuacct-reclaim
[[ $(stat -c %U:%a /var/lib/gpuacct-collector/gpuacct.db) == gpuacct:600 ]]
ok "the units of the collector, notify and reclaim work"

dpkg --purge gpuacct-node gpuacct
[[ -s /var/lib/gpuacct/gpuacct.db && -s /var/lib/gpuacct-collector/gpuacct.db ]]
pgrep -a gpuacct && false
runuser -u alice -- srun -D /tmp --gres=gpu:1 true
ok "removal keeps the databases, and jobs go on"

systemctl stop slurmd slurmctld
GPUACCT_BUILT=1 HOME=/root LANG=C.UTF-8 /test/source/scripts/demo | tee /tmp/demo.out
grep -q 'unused-gpus' /tmp/demo.out
ok "the demo runs"
echo "all passed"
