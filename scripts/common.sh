# Set-up shared by the scripts in this folder. Sourced, not run.

cd "$(dirname "$(readlink -f "$0")")/.." || exit 1
PATH=$PATH:/usr/sbin:/sbin
VENV=.venv

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }

# Prints the major version of the newest of Debian's PostgreSQL servers on this machine, or nothing.
postgres_major() {
    { compgen -G '/usr/lib/postgresql/*/bin/initdb' || true; } | cut -d / -f 5 | sort -V | tail -n 1
}

# Prints the Debian packages of the named lists in scripts/packages.txt that this machine lacks.
missing_packages() {
    local list package probe major
    major=$(postgres_major)
    while read -r list package probe; do
        [[ " $* " == *" $list "* ]] || continue
        if [[ $probe == /* ]]; then compgen -G "$probe"; else command -v "$probe"; fi >/dev/null || echo "$package"
    done < <(sed "s/@PG@/${major:-VERSION}/g" scripts/packages.txt) | xargs
}

# Fails, having done nothing, if we are not root and cannot become it.
as_root() {
    if [[ $EUID == 0 ]]; then
        "$@"
    elif command -v sudo >/dev/null && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }; then
        sudo "$@"
    else
        return 1
    fi
}

# Installs what it can of the named lists. The caller looks at what is still missing.
install_packages() {
    # We want the programs and not their services: RUNLEVEL and SYSTEMD_OFFLINE keep those from being started.
    local packages apt=(env DEBIAN_FRONTEND=noninteractive RUNLEVEL=1 SYSTEMD_OFFLINE=1
        apt-get -qq -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
    read -ra packages <<<"$(missing_packages "$@")"
    [[ ${#packages[@]} -gt 0 ]] && command -v apt-get >/dev/null || return 0
    say "these system packages are needed: ${packages[*]}"
    as_root true || return 0
    as_root "${apt[@]}" update || true  # one unreachable source need not stop us
    as_root "${apt[@]}" install -y --no-install-recommends "${packages[@]}" >/dev/null </dev/null || true
}

require_packages() {
    local missing
    missing=$(missing_packages "$@")
    [[ -z $missing ]] || die "could not install these packages. As root, run: apt-get install $missing"
}

can_build_with() {
    "$1" -c '
import ensurepip, os, sys, sysconfig
sys.exit(sys.version_info < (3, 11) or not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' 2>/dev/null
}

# The system's interpreter comes first: other users, postgres among them, cannot read one under root's home.
find_python() {
    local python
    for python in ${PYTHON:-/usr/bin/python3 python3}; do
        can_build_with "$python" && echo "$python" && return
    done
    [[ -n ${PYTHON:-} ]] || require_packages python
    die "${PYTHON:-python3} is not Python 3.11 or later with venv and its C headers. Set PYTHON to one that is."
}

make_venv() {
    local python
    [[ -w . ]] || die "cannot write to $PWD; use a copy of your own"
    "$VENV/bin/python" -m pip --version &>/dev/null && return
    python=$(find_python) || exit 1
    say "making $VENV with $python"
    "$python" -m venv --clear "$VENV"
}

pip_install() {
    "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check "$@" || die "pip could not install $*"
}

# A compiled module whose source has gone, or is no longer compiled, would be imported in place of the real one.
remove_orphaned_modules() {
    local module
    find greenpool -name '*.so' | while read -r module; do
        [[ -e ${module%%.*}.pxd || -e ${module%%.*}.pyx ]] || rm "$module"
    done
}
