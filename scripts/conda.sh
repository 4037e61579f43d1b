# Programs that are newer than Debian's, from conda-forge. Sourced after common.sh, not run.

# Root's servers run as postgres, which cannot enter root's home.
if [[ $EUID == 0 ]]; then
    : "${GREENPOOL_TOOLS:=/var/cache/greenpool-tests}"
else
    : "${GREENPOOL_TOOLS:=${XDG_CACHE_HOME:-$HOME/.cache}/greenpool-tests}"
fi

# Installs the packages, unless it has before, in a folder named after the first. Prints the folder of their programs.
conda_programs() {
    local prefix micromamba
    prefix=$(realpath -m "$GREENPOOL_TOOLS/${1/=/-}")
    if [[ $(cat "$prefix/.installed" 2>/dev/null) != "$*" ]]; then
        micromamba=$(command -v "${MAMBA_EXE:-micromamba}") || die "micromamba is needed to install $*.
Put it on the PATH (see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html).
Or set GREENPOOL_PG_BIN to the programs of a PostgreSQL 18, and PYTHON to a Python 3.13."
        say "installing $* in $prefix"
        (umask 022 && "$micromamba" create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "$@" >&2) ||
            die "micromamba could not install $* in $prefix; GREENPOOL_TOOLS names another folder"
        echo "$*" >"$prefix/.installed"
    fi
    [[ $EUID != 0 ]] || setpriv --reuid=nobody --regid=nogroup --clear-groups ls "$prefix/bin" &>/dev/null ||
        die "only root can enter $prefix, and PostgreSQL does not run as root; set GREENPOOL_TOOLS to another folder"
    echo "$prefix/bin"
}
