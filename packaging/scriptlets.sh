# shellcheck shell=sh
# What the packages do as they are installed and removed. scripts/package puts this in front of
# the calls in each package's scripts. Nothing here ever removes a database or a spool.

has_systemd() { [ -d /run/systemd/system ]; }

# Nodes believe a collector by its uid, so it should be the same on every host.
add_user() {
    getent passwd gpuacct >/dev/null && return
    if getent passwd 64740 >/dev/null; then
        echo "gpuacct: uid 64740 is taken; see \`collector.user\` in install.md" >&2
    else
        set -- --uid 64740
    fi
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
    echo "gpuacct: now run \`gpuacct doctor\`, which says what Slurm still needs"
}

disable() {
    if has_systemd; then systemctl stop "$@" || true; fi
    systemctl --quiet disable "$@" 2>/dev/null || true
}

main_installed() { add_user; }
main_upgraded() { add_user && restart_if_running gpuacct-collector.service; }
main_removed() { disable gpuacct-collector.service gpuacct-backup.timer gpuacct-reconcile.timer gpuacct-notify.timer gpuacct-reclaim.timer; }
node_installed() { enable_sampler; }
node_upgraded() { restart_if_running 'gpuacct-sampler*.service'; }
node_removed() { disable gpuacct-sampler.service; }
