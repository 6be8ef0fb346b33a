# shellcheck shell=bash
# What the scripts share: setting a Debian or Ubuntu machine up, and finding a Slurm to test with.

REPO=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${GPUACCT_CACHE:-/var/cache/gpuacct-dev}
PROFILE=release
# What set_up builds. By default that is the programs and the plugin.
TARGETS=()
# With an example among its targets, cargo gives the dependencies the features that they have in
# `cargo test`. So a later build of the tests, or of the example, compiles nothing again.
# shellcheck disable=SC2034 # for scripts/demo and scripts/test
WITH_DEMO_MONTH=(--lib --bins --example demo_month)
PATH=$HOME/.cargo/bin:$PATH:/usr/sbin:/sbin

BUILD_PACKAGES=(build-essential ca-certificates curl libclang-dev)
CLUSTER_PACKAGES=(iproute2 procps tzdata util-linux)
SLURM_PACKAGES=(slurmctld slurmd slurm-client slurmdbd munge)
# shellcheck disable=SC2034 # for scripts/trial-kit and its tests
KIT_PACKAGES=(binutils gcc libc6-dev patchelf python3 xz-utils)

say() { echo "==> $*" >&2; }
die() { echo "${0##*/}: $*" >&2; exit 1; }

as_root() {
    if ((EUID == 0)); then "$@"; else sudo --preserve-env="$(kept_variables)" "$@"; fi
}

kept_variables() { compgen -e | grep -E '^(GPUACCT_|CI$|DEBIAN_FRONTEND$)' | paste -sd,; }

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# Installs those that are missing, and upgrades none of them. Their services are neither started
# nor left enabled: the test cluster starts its own.
install_packages() {
    local name missing=() policy=/usr/sbin/policy-rc.d is_ours=0 status=0
    for name in "$@"; do is_installed "$name" || missing+=("$name"); done
    ((${#missing[@]})) || return 0
    command -v apt-get >/dev/null || die "this needs Debian or Ubuntu; elsewhere, see docs/development.md"
    say "installing with apt: ${missing[*]}"
    as_root apt-get update -qq || true # one broken third-party source must not stop this
    if [[ ! -e $policy ]]; then
        is_ours=1
        printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin $policy
    fi
    DEBIAN_FRONTEND=noninteractive as_root apt-get install -qq --no-install-recommends --no-remove \
        "${missing[@]}" >/dev/null || status=$?
    ((is_ours == 0)) || as_root rm $policy
    for name in "${missing[@]}"; do
        case $name in slurmctld | slurmd | slurmdbd | munge | mariadb-server | prometheus)
            as_root systemctl disable "${name%-server}" >/dev/null 2>&1 || true ;;
        esac
    done
    return $status
}

install_rust() {
    local needed have
    needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$REPO/Cargo.toml")
    have=$(cargo --version 2>/dev/null | cut -d' ' -f2) || true
    if [[ -n $have ]] && printf '%s\n' "$needed" "$have" | sort -VC; then return; fi
    say "installing Rust $needed with rustup, under $HOME"
    if ! command -v rustup >/dev/null; then
        curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path --default-toolchain none
    fi
    rustup toolchain install "$needed" --profile minimal --component clippy,rustfmt
    export RUSTUP_TOOLCHAIN=$needed
}

# Puts cargo-deny on the PATH. conda-forge has it built, and compiling it takes some minutes.
install_cargo_deny() {
    local version=0.19.0 root=$REPO/target/cargo-deny
    PATH=$root/bin:$PATH
    if [[ $(cargo-deny --version 2>/dev/null) == *" $version" ]]; then return; fi
    say "installing cargo-deny $version, in target/cargo-deny"
    rm -rf "$root"
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$root" --channel conda-forge "cargo-deny=$version"
    else
        cargo install --quiet --locked --debug --root "$root" "cargo-deny@$version"
    fi
}

this_suite() { sed -n 's/^VERSION_CODENAME=//p' /etc/os-release; }

# Prints the path of a root file system that holds SUITE's Slurm, making it if need be.
slurm_root() {
    local suite=$1 root=$CACHE/slurm-$1 mirror components=main packages
    if [[ ! -e $root/complete ]]; then
        install_packages debootstrap >&2
        # shellcheck disable=SC2016 # apt's own placeholder
        mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $(this_suite)" 'Component: main' | head -1)
        [[ -n $mirror ]] || die "apt knows no mirror for $(this_suite); run apt-get update"
        if grep -qx ID=ubuntu /etc/os-release; then components=main,universe; fi
        packages=$(IFS=,; echo "${SLURM_PACKAGES[*]},libslurm-dev,procps,python3-minimal")
        say "installing $suite's Slurm in $root (about 400 MB)"
        as_root rm -rf "$root"
        as_root mkdir -p "$root"
        as_root debootstrap --variant=minbase --components=$components --include="$packages" \
            "$suite" "$root" "$mirror" >/dev/null || die "debootstrap failed; see $root/debootstrap"
        as_root touch "$root/complete"
    fi
    echo "$root"
}

has_whole_slurm() {
    local name
    for name in "${SLURM_PACKAGES[@]}" libslurm-dev; do is_installed "$name" || return 1; done
}

# A machine that has part of a Slurm is in use, so it gets no Slurm package from here.
install_slurm() {
    if has_whole_slurm; then
        return
    elif command -v sinfo slurmd slurmctld >/dev/null || [[ -e /etc/slurm/slurm.conf ]]; then
        say "this machine has a Slurm, which is left alone"
        GPUACCT_SLURM_ROOT=$(slurm_root "$(this_suite)")
        export GPUACCT_SLURM_ROOT SLURM_INCLUDE_DIR=$GPUACCT_SLURM_ROOT/usr/include
    else
        install_packages "${SLURM_PACKAGES[@]}" libslurm-dev
    fi
}

# With GPUACCT_BUILT set, the programs in target/ are used as they are.
is_built() { [[ -n ${GPUACCT_BUILT-} ]]; }

# Installs what is missing, PACKAGE.. too, and builds the programs with cargo's $PROFILE.
set_up() {
    export GPUACCT_BIN=$REPO/target/${PROFILE/dev/debug}
    if is_built; then return; fi
    say "this installs, where they are missing: Rust (with rustup), and with apt" \
        "${BUILD_PACKAGES[*]} ${CLUSTER_PACKAGES[*]} ${SLURM_PACKAGES[*]} libslurm-dev $*"
    install_packages "${BUILD_PACKAGES[@]}" "${CLUSTER_PACKAGES[@]}" "$@"
    install_slurm
    install_rust
    say "building"
    (cd "$REPO" && cargo build --profile "$PROFILE" --locked "${TARGETS[@]}")
}

# Prints the path of a copy of COMMIT's source, making it if need be.
source_of() {
    local commit copy
    commit=$(git -C "$REPO" rev-parse --verify --quiet "$1^{commit}") || die "there is no commit \`$1\`"
    copy=$REPO/target/commits/$commit
    if [[ ! -d $copy ]]; then
        mkdir -p "$copy.part"
        git -C "$REPO" archive "$commit" | tar -x -C "$copy.part"
        mv "$copy.part" "$copy"
    fi
    echo "$copy"
}

# Makes target/venv, with PACKAGE.. in it.
install_python() {
    install_packages python3-venv
    [[ -x $REPO/target/venv/bin/pip ]] || python3 -m venv "$REPO/target/venv"
    say "installing with pip, in target/venv: $*"
    "$REPO/target/venv/bin/pip" install -q "$@"
}

# Runs the tests of the real binaries as root. They mostly wait, so many run at once.
system_tests() {
    local program
    program=$(cd "$REPO" && cargo test --locked --workspace --test system --no-run --message-format json-render-diagnostics |
        sed -n 's|.*"executable":"\([^"]*/system-[^"]*\)".*|\1|p')
    (cd "$REPO" && as_root "$program" --test-threads 10 "$@")
}
