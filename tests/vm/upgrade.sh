#!/bin/bash
# Upgrades a site that has an earlier release's collector while a job runs, rolls back, and upgrades
# again. It runs as root in the machine.
# shellcheck source=tests/vm/common.sh
source /test/common.sh

install_packages() { dpkg -i --force-confold "$@"; }

dpkg -i /test/earlier/*.deb
cp /usr/bin/gpuacct /usr/bin/gpuacct-earlier
tune_slurm
cat >>/etc/gpuacct/gpuacct.toml <<END
database = "/var/lib/gpuacct-collector/gpuacct.db"
[collector]
url = "http://127.0.0.1:6840"
END
systemctl enable --now gpuacct-collector
finished=$(short_job)
is_measured "$finished"
figures() { gpuacct job "$finished" -P -n -o gpu_seconds,energy_joules,gpu_util_percent; }
before=$(figures)
job=$(submit 'gpusim load 3000 --busy 80 --watts 233 & wait')
await holds "$job" '.gpu_util_percent > 50'
pid=$(sampler_pid)

# The collector has a host of its own at a real site, and nodes keep both of their earlier packages.
install_packages /test/gpuacct_*.deb
gpuacct setup
ls /var/lib/gpuacct-collector/gpuacct.db.format*.backup /var/backups/gpuacct/*.db
[[ $(sampler_pid) == "$pid" && $(figures) == "$before" ]]
await sh -c 'ls /var/lib/gpuacct/n1/spool | grep rec'
ok "the new collector has kept the earlier job, and the earlier sampler's records wait"

says "$(gpuacct-earlier job "$finished" 2>&1 || true)" upgrade
ok "the earlier gpuacct is told to upgrade"

install_packages /test/gpuacct-node_*.deb
await is_new_sampler "$pid"
goes_on "$job"
finish_with_all_energy "$job" "the upgrade in mid-job"
job=$(short_job)
is_measured "$job"
grep "run: gpuacct job $job" "/tmp/slurm-$job.out"
completed() { gpuacct jobs -a -P -n -o state | grep -cx COMPLETED; }
[[ $(completed) == 3 ]]
gpuacct doctor
gpuacct db check
ok "the next job is measured without a restart of slurmd, and no job is doubled"

gpuacct flush
gpuacct db rollback
install_packages /test/earlier/*.deb
systemctl start gpuacct-collector
await figures
[[ $(figures) == "$before" ]]
is_measured "$(short_job)"
ok "after a rollback, the earlier release has its jobs and measures another"

install_packages /test/*.deb
gpuacct setup
gpuacct db merge /var/lib/gpuacct-collector/gpuacct.db.replaced-*[0-9]
is_measured "$job"
[[ $(completed) == 4 && $(figures) == "$before" ]]
gpuacct db check
ok "after the next upgrade, a merge brings back the jobs that the rollback set aside"
echo "all passed"
