#!/bin/bash
# Installs the packages, uses them, and removes them. It runs as root in the machine.
# shellcheck source=tests/vm/common.sh
source /test/common.sh

restart_slurm
says "$(dpkg -i /test/*.deb)" 'gpuacct setup'
await pgrep -x gpuacct-sampler
refuses gpuacct doctor
man -w gpuacct gpuacct-job gpuacct-setup gpuacct-sampler
systemd-analyze verify /usr/lib/systemd/system/gpuacct-*
ok "the packages install, and doctor finds what is missing, under $(slurmd -V)"

slurm_pids() { systemctl show --property=MainPID --value slurmctld slurmd; }
files() { find /etc /var/backups -type f -printf '%p %T@\n' | sort; }
pids=$(slurm_pids) before=$(files)
gpuacct setup --dry-run
[[ $(files) == "$before" ]]
gpuacct setup | tee /tmp/setup.out
[[ $(slurm_pids) == "$pids" ]]
grep -c -x ' *systemctl restart slurm.*' /tmp/setup.out | grep -x 2
grep -x ' *systemctl restart slurm.*' /tmp/setup.out | sh -e
job=$(short_job)
is_measured "$job"
is_private "$job"
gpuacct doctor
ok "after setup and the restarts that it names, a job is measured, and only its owner sees it"

before=$(files)
says "$(gpuacct setup)" 'nothing to change'
[[ $(files) == "$before" ]]
systemctl is-enabled gpuacct-collector gpuacct-backup.timer
systemctl start gpuacct-backup
gpuacct --db /var/backups/gpuacct/gpuacct-*.db job "$job"
ok "a second setup changes nothing, and the nightly backup has the job"

later=$(short_job)
is_measured "$later"
gpuacct db restore /var/backups/gpuacct/gpuacct-*.db | tee /tmp/restore.out
holds "$job" true
refuses holds "$later" true
gpuacct db merge /var/lib/gpuacct-collector/gpuacct.db.replaced-*[0-9]
is_measured "$later"
ok "a restore restarts the collector, and a merge brings the newer job back"

# As on RHEL, whose Slurm has no plugstack.conf.
rm /etc/slurm/plugstack.conf
says "$(gpuacct setup)" '+  include /usr/lib/gpuacct/plugstack.conf'
restart_slurm
is_measured "$(short_job)"
dpkg --remove gpuacct-node
[[ $(as alice srun -D /tmp true 2>&1) != *error* ]]
ok "setup makes a missing plugstack.conf, and srun is quiet where the plugin is not installed"

dpkg -i /test/gpuacct-node_*.deb
echo 'include /etc/slurm/plugstack.conf.d/*.conf' >/etc/slurm/plugstack.conf
tune_slurm
job=$(submit '/usr/bin/time -f "%U %S" -o /tmp/times dd if=/dev/zero of=/dev/null bs=300M count=40; gpusim load 3 --busy 50; gpuacct progress 7 steps')
await holds "$job" '.state == "COMPLETED" and .progress[0].count == 7'
gpuacct job "$job"
cpu_s=$(awk '{ print $1 + $2 }' /tmp/times)
holds "$job" ".cpu_seconds >= $cpu_s - 0.1 and .cpu_seconds < $cpu_s * 1.1 + 3"
holds "$job" '.peak_host_memory_bytes / 1048576 | . > 300 and . < 340'
holds "$job" '.peak_host_memory_without_cache_bytes / 1048576 | . > 290 and . < 340'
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

systemctl start gpuacct-notify.timer gpuacct-reconcile.timer gpuacct-reclaim.timer
systemctl start gpuacct-notify gpuacct-reclaim
ok "the units of notify and reclaim work"

# The packages go with nothing undone first, at a site that has made Slurm depend on them.
install -d -m 777 /var/test-mail
printf '#!/bin/sh\ncat >>/var/test-mail/sent\n' | install /dev/stdin /usr/sbin/sendmail
sed -i 's|^MailProg=.*|MailProg=/usr/bin/gpuacct-mail|' /etc/slurm/slurm.conf
sed -i 's/^optional/required/' /etc/slurm/plugstack.conf.d/gpuacct.conf
restart_slurm
slurm_works() {
    [[ $(as alice srun -D /tmp --gres=gpu:1 -J "$1" --mail-type=END true 2>&1) != *error* ]]
    await grep "^Subject: .*Name=$1 Ended" /var/test-mail/sent
}
dpkg --remove gpuacct-node gpuacct
refuses pgrep -a gpuacct
slurm_works removed
restart_slurm
slurm_works restarted
ok "once the packages are removed, Slurm starts, runs jobs without errors, and sends its mail"

dpkg -i /test/*.deb
grep timeout_ms /etc/slurm/plugstack.conf.d/gpuacct.conf
gpuacct setup
is_private "$job"
ln -s /bin/true /usr/bin/mail
gpuacct setup --remove
refuses systemctl is-active gpuacct-collector gpuacct-backup.timer
restart_slurm
dpkg --purge gpuacct-node gpuacct
refuses grep -rx '[^#]*gpuacct.*' --include='*.conf' /etc/slurm
[[ ! -e /usr/bin/gpuacct-mail && -s /var/lib/gpuacct-collector/gpuacct.db ]]
[[ $(as alice srun -D /tmp --gres=gpu:1 true 2>&1) != *error* ]]
ok "the jobs are still there after a new installation, and setup --remove leaves Slurm nothing of gpuacct"

systemctl stop slurmd slurmctld
GPUACCT_BUILT=1 HOME=/root LANG=C.UTF-8 /test/source/scripts/demo | tee /tmp/demo.out
grep -q 'unused-gpus' /tmp/demo.out
ok "the demo runs"
echo "all passed"
