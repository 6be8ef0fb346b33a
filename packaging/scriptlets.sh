# shellcheck shell=sh
# What the packages do as they are installed and removed. scripts/package puts this in front of
# the calls in each package's scripts. Nothing here ever removes a database or a spool.

has_systemd() { [ -d /run/systemd/system ]; }

DROP_IN=/etc/slurm/plugstack.conf.d/gpuacct.conf
MAIL_STAND_IN=/var/lib/misc/gpuacct-mail.stand-in

# Nodes believe a collector by its uid, so it should be the same on every host. Where this one is
# taken, `gpuacct setup` runs the collector as SlurmUser.
add_user() {
    getent passwd gpuacct >/dev/null && return
    getent passwd 64740 >/dev/null || set -- --uid 64740
    useradd "$@" --system -K SYS_UID_MAX=64740 --user-group --no-create-home \
        --home-dir /var/lib/gpuacct-collector --shell /sbin/nologin gpuacct
}

restart_if_running() {
    has_systemd || return 0
    systemctl daemon-reload || true
    systemctl try-restart "$@" || true
}

# Also where systemd is not running, as in a node's image.
enable_sampler() {
    systemctl --quiet enable gpuacct-sampler.service 2>/dev/null || true
    if has_systemd; then
        systemctl daemon-reload || true
        systemctl start --no-block gpuacct-sampler.service || true
    fi
}

disable() {
    if has_systemd; then systemctl stop "$@" || true; fi
    systemctl --quiet disable "$@" 2>/dev/null || true
}

# Up to 0.2.0, a host whose config named no database had one of its own.
has_old_database() {
    [ -s /var/lib/gpuacct/gpuacct.db ] && ! grep -Eqs '^[^#]*\b(database|url) *=' /etc/gpuacct/gpuacct.toml
}

say_what_is_next() {
    if has_old_database && [ ! -e /var/backups/gpuacct ]; then
        echo "gpuacct: the jobs in /var/lib/gpuacct/gpuacct.db now belong in a collector, on Slurm's controller."
        echo "gpuacct: until that runs there are no reports, and new records wait on the nodes. Nothing is lost."
    fi
    echo "gpuacct: now run \`gpuacct setup\` on Slurm's controller"
}

# Hidden, because plugstack.conf may include the whole directory.
aside() { echo "${1%/*}/.${1##*/}.removed"; }

# dpkg leaves a config file behind, and both it and rpm leave copies of one that was edited. If the admin
# has put the plugin's own line there, every srun would print errors, so they are set aside.
set_drop_in_aside() {
    for file in "$DROP_IN" "$DROP_IN".rpm* "$DROP_IN".dpkg-*; do
        if grep -Eqs '^[[:space:]]*(optional|required)' "$file"; then mv "$file" "$(aside "$file")"; fi
    done
}

put_drop_in_back() {
    if [ -e "$(aside "$DROP_IN")" ]; then mv "$(aside "$DROP_IN")" "$DROP_IN"; fi
}

# The script is there only if Slurm still has gpuacct-mail as its MailProg.
keep_mail_working() {
    if [ -e $MAIL_STAND_IN ]; then install $MAIL_STAND_IN /usr/bin/gpuacct-mail && rm $MAIL_STAND_IN; fi
}

main_installed() { add_user && say_what_is_next; }
main_upgraded() { add_user && restart_if_running gpuacct-collector.service && say_what_is_next; }
main_removing() {
    disable gpuacct-collector.service gpuacct-backup.timer gpuacct-reconcile.timer gpuacct-notify.timer gpuacct-reclaim.timer
    /usr/bin/gpuacct setup --before-removing gpuacct || true
}
main_removed() { keep_mail_working; }
main_purged() { :; }

node_installed() { put_drop_in_back && enable_sampler; }
node_upgraded() { restart_if_running 'gpuacct-sampler*.service'; }
node_removing() {
    disable gpuacct-sampler.service
    /usr/bin/gpuacct-sampler restore-power || true
    /usr/bin/gpuacct setup --before-removing gpuacct-node || true
}
node_removed() { set_drop_in_aside; }
node_purged() { rm -f "${DROP_IN%/*}"/.gpuacct.conf*.removed; }
