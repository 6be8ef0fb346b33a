# shellcheck shell=bash
# What the tests in the machine that scripts/vm-test boots share: helpers, simulated cards and Slurm's config.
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
submit() { as alice sbatch --parsable -D /tmp --gres=gpu:1 --mem=600 --wrap "$1"; }
goes_on() { await holds "$1" ".elapsed_seconds > $(gpuacct job "$1" -P -n -o elapsed_seconds) + 5"; }

as() { runuser -u "$1" -- "${@:2}"; }
refuses() { if "$@"; then false; fi; }
says() { [[ $1 == *"$2"* ]]; }
short_job() { submit 'gpusim load 10 --busy 50'; }
is_measured() { await holds "$1" '.state == "COMPLETED" and .gpu_util_percent > 0'; }

restart_slurm() {
    systemctl restart slurmctld slurmd
    await sh -c 'sinfo -h -o %t | grep -x -e idle -e mix -e alloc'
}

# Gives each job its own cgroups, and the hooks more than the usual two seconds, which emulation needs.
tune_slurm() {
    sed -i /^PrologFlags/d /etc/slurm/slurm.conf
    echo PrologFlags=Contain >>/etc/slurm/slurm.conf
    echo 'optional /usr/lib/gpuacct/libgpuacct_spank.so timeout_ms=20000' >/etc/slurm/plugstack.conf.d/gpuacct.conf
    restart_slurm
}

# Only alice and root see her job, and nobody else can read a database or a backup.
is_private() {
    says "$(as alice gpuacct job "$1")" alice
    refuses as bob gpuacct job "$1"
    [[ -z $(as bob gpuacct jobs -a -P -n) ]]
    [[ -z $(as bob find /var/lib/gpuacct* /var/backups -name '*.db*' ! -name '*.sent' -type f -readable 2>/dev/null || true) ]]
}

# Ends the job's load of 233 W, which the card's 67 W accompany from prolog to epilog, and checks its energy.
finish_with_all_energy() {
    local job=$1 load_s
    pkill -x gpusim
    await holds "$job" '.state == "COMPLETED"'
    gpuacct job "$job"
    load_s=$(jq -s '((map(.Exit // empty) | last.at_us) - (map(.Load // empty) | max_by(.end_us).start_us)) / 1e6' /opt/sim/script.jsonl)
    holds "$job" "((.energy_joules - 233 * $load_s) / 67 - .elapsed_seconds | . > -2 and . < 8) and .coverage_percent > 50"
    ok "$2 loses no energy: $(gpuacct job "$job" -P -n -o energy_joules) J, with $load_s s at 300 W"
}

await systemctl is-active multi-user.target munge
[[ $(stat -fc %T /sys/fs/cgroup) == cgroup2fs ]]
ip address add 127.0.0.2/8 dev lo # with only 127.0.0.1, Slurm's getaddrinfo fails
useradd alice
useradd bob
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
