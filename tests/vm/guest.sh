#!/bin/bash
# Runs as root inside the machine that scripts/vm-test boots.
set -Eeuo pipefail
exec >/dev/ttyS0 2>&1
export PATH=/test:/usr/sbin:/usr/bin GPUSIM_DIR=/opt/sim
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND"; journalctl --no-pager -n 80; tail -n 30 /var/log/slurm/* /tmp/*.out' ERR

ok() { echo "ok: $*"; }
await() {
    local deadline=$((SECONDS + 180))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline))
        sleep 1
    done
}
holds() { gpuacct job "$1" --json | jq -e ".rows | length == 1 and (.[0] | $2)"; }
sampler_pid() { systemctl show --property=MainPID --value gpuacct-sampler; }
is_new_sampler() { [[ $(sampler_pid) != @(0|"$1") ]] && pgrep -x gpuacct-sampler; }
submit() { runuser -u alice -- sbatch --parsable -D /tmp --gres=gpu:1 --mem=600 --wrap "$1"; }
goes_on() { await holds "$1" ".elapsed_seconds > $(gpuacct job "$1" -P -n -o elapsed_seconds) + 5"; }

await systemctl is-active multi-user.target munge
[[ $(stat -fc %T /sys/fs/cgroup) == cgroup2fs ]]
ip address add 127.0.0.2/8 dev lo # with only 127.0.0.1, Slurm's getaddrinfo fails
useradd alice
mkdir -p /dev/fake /var/log/slurm
for i in 0 1; do mknod -m 666 /dev/fake/nvidia$i c 61 $i; done
gpusim init a100,a100
cp /test/libnvml_sim.so /opt/sim/libnvidia-ml.so.1
echo /opt/sim >/etc/ld.so.conf.d/sim.conf
ln -s /opt/sim/libnvidia-ml.so.1 /opt/sim/libnvml_sim.so
ldconfig
cat >/etc/slurm/slurm.conf <<END
ClusterName=vm
SlurmctldHost=n1
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmdLogFile=/var/log/slurm/slurmd.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
JobAcctGatherType=jobacct_gather/cgroup
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
MessageTimeout=60
GresTypes=gpu
NodeName=n1 CPUs=2 RealMemory=1400 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES
END
echo 'Name=gpu File=/dev/fake/nvidia[0-1]' >/etc/slurm/gres.conf
printf 'ConstrainRAMSpace=yes\nConstrainDevices=yes\n' >/etc/slurm/cgroup.conf

# As the manual says to, and without PrologFlags at first.
dpkg -i /test/*.deb
await pgrep -x gpuacct-sampler
[[ $(journalctl --no-pager) != *slurmstepd.scope* ]] # that is left to slurmd
doctor=$(gpuacct doctor --node n1 || echo "status $?")
echo "$doctor"
[[ $doctor == *'fix: add PrologFlags=Alloc'*'status 1' ]]
echo PrologFlags=Contain >>/etc/slurm/slurm.conf
# Emulation is too slow for the usual two seconds.
sed -i 's/$/ timeout_ms=20000/' /etc/slurm/plugstack.conf.d/gpuacct.conf
systemctl start slurmctld slurmd
await sh -c 'sinfo -h -o %t | grep -x idle'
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
pkill -x gpusim
await holds "$job" '.state == "COMPLETED"'
gpuacct job "$job"
# The load's 233 W for as long as the simulator played it, and 67 W from prolog to epilog.
load_s=$(jq -s '((map(.Exit // empty) | last.at_us) - (map(.Load // empty) | last.start_us)) / 1e6' /opt/sim/script.jsonl)
holds "$job" "((.energy_joules - 233 * $load_s) / 67 - .elapsed_seconds | . > -2 and . < 8) and .coverage_percent > 50"
ok "an upgrade in mid-job loses no energy: $(gpuacct job "$job" -P -n -o energy_joules) J, with $load_s s at 300 W"

systemctl stop gpuacct-sampler
job=$(submit 'gpusim load 5 --busy 50')
await holds "$job" '.state == "COMPLETED" and .gpu_util_percent > 0'
grep -q gpuacct-sampler.service "/proc/$(pgrep -x gpuacct-sampler)/cgroup"
systemctl restart slurmd
ok "a hook starts a stopped sampler in its own unit"

cat >>/etc/gpuacct/gpuacct.toml <<END
database = "/var/lib/gpuacct-collector/gpuacct.db"
[collector]
url = "http://127.0.0.1:6840"
END
systemctl start gpuacct-collector gpuacct-notify.timer gpuacct-reconcile.timer
await gpuacct doctor
job=$(submit 'gpusim load 5 --busy 50')
await holds "$job" '.state == "COMPLETED" and .gpu_util_percent > 0'
runuser -u alice -- gpuacct job "$job"
systemctl start gpuacct-notify
[[ $(stat -c %U:%a /var/lib/gpuacct-collector/gpuacct.db) == gpuacct:600 ]]
ok "the collector's and notify's units work"

dpkg --purge gpuacct-node gpuacct
[[ -s /var/lib/gpuacct/gpuacct.db && -s /var/lib/gpuacct-collector/gpuacct.db ]]
pgrep -a gpuacct && false
runuser -u alice -- srun -D /tmp --gres=gpu:1 true
ok "removal keeps the databases, and jobs go on"
echo "all passed"
