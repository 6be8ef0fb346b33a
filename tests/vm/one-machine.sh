#!/bin/bash
# Upgrades a machine that has no collector, as was the default up to 0.2.0, while a job runs. It runs
# as root in the machine.
# shellcheck source=tests/vm/common.sh
source /test/common.sh

dpkg -i /test/earlier/*.deb
tune_slurm
printf '[[billing.rate]]\nper_gpu_hour = 2\n' >>/etc/gpuacct/gpuacct.toml
gpuacct import - <<END
JobID|Cluster|User|Account|State|Start|End|AllocTRES
900|vm|alice|physics|COMPLETED|2026-03-10T00:00:00|2026-03-10T10:00:00|gres/gpu=2
END
gpuacct chargeback -a --month 2026-03 --close
gpuacct credit -A physics --amount 5 --reason goodwill
finished=$(short_job)
is_measured "$finished"
stored() {
    gpuacct job "$finished" -P -n -o gpu_seconds,energy_joules,gpu_util_percent
    gpuacct chargeback -a --month 2026-03
    gpuacct credit --list --json | jq -c '.rows[] | [.account, .amount, .reason]'
}
before=$(stored)
echo "$before"
says "$before" 40.00
says "$before" goodwill
job=$(submit 'gpusim load 3000 --busy 80 --watts 233 & wait')
await holds "$job" '.gpu_util_percent > 50'

said=$(dpkg -i --force-confold /test/*.deb)
says "$said" 'Nothing is lost'
says "$said" 'gpuacct setup'
says "$(gpuacct jobs 2>&1 || true)" 'gpuacct setup'
between=$(short_job)
await sh -c "squeue -h -t all -j $between -o %T | grep -x COMPLETED"
ok "the upgrade and each command say to run setup, and jobs go on"

gpuacct setup
[[ $(stored) == "$before" ]]
says "$(gpuacct chargeback -a --month 2026-03 --close --dry-run 2>&1)" 'closed already'
is_measured "$between"
goes_on "$job"
finish_with_all_energy "$job" "the move to the collector in mid-job"
[[ $(gpuacct jobs -a -P -n -o state | sort | uniq -c | xargs) == '3 COMPLETED' ]]
is_private "$finished"
says "$(gpuacct setup)" 'nothing to change'
gpuacct doctor
gpuacct db check
ok "the collector has every job, the closed month and the credit, and they are private"

gpuacct flush
systemctl disable --now gpuacct-collector gpuacct-backup.timer
dpkg -i --force-confold /test/earlier/*.deb
chmod 644 /var/lib/gpuacct/gpuacct.db*
[[ $(stored) == "$before" ]]
last=$(short_job)
is_measured "$last"
dpkg -i --force-confold /test/*.deb
gpuacct setup
is_measured "$last"
is_private "$last"
[[ $(stored) == "$before" && $(gpuacct jobs -a -P -n -o state | sort | uniq -c | xargs) == '4 COMPLETED' ]]
ok "a rollback has the old database, and the next upgrade joins the jobs of both"
echo "all passed"
