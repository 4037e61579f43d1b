# Clean Debian systems in chroots. Sourced after common.sh, not run.

declare -A CODENAMES=([12]=bookworm [13]=trixie)
mapfile -t RELEASES < <(printf '%s\n' "${!CODENAMES[@]}" | sort -n)

require_release() {
    [[ " ${RELEASES[*]} " == *" $1 "* && $1 != *" "* ]] ||
        die "'$1' is not a Debian release that greenpool supports. Those are: ${RELEASES[*]}"
}

# Sets $chroots to the folder that holds the systems. Unless GREENPOOL_CHROOTS names it, it goes when the script ends.
prepare_chroots() {
    [[ $EUID == 0 ]] || die "a chroot needs root: run this with sudo"
    [[ ${GREENPOOL_CHROOTS:-/} == /* ]] || die "GREENPOOL_CHROOTS is '$GREENPOOL_CHROOTS', not an absolute path"
    install_packages chroot
    require_packages chroot
    umask 022
    chroots=${GREENPOOL_CHROOTS:-}
    if [[ -z $chroots ]]; then
        chroots=$(mktemp -d /var/tmp/greenpool-chroots.XXXXXX)
        trap 'rm -rf --one-file-system "$chroots"' EXIT
    fi
}

bootstrap() {
    local folder=$chroots/$1
    local new=$folder/new
    say "making a Debian $1 system"
    rm -rf --one-file-system "$new"
    mkdir -p "$folder"
    unshare --mount debootstrap --variant=minbase "${CODENAMES[$1]}" "$new" "${DEBIAN_MIRROR:-http://deb.debian.org/debian}" \
        >"$folder/debootstrap.log" || die "debootstrap failed: $(tail -n 5 "$folder/debootstrap.log")"
    cp /etc/hosts "$new/etc/hosts"
    printf '#!/bin/sh\nexit 101\n' >"$new/usr/sbin/policy-rc.d"  # no services while we are on the host's network
    chmod +x "$new/usr/sbin/policy-rc.d"
    echo force-unsafe-io >"$new/etc/dpkg/dpkg.cfg.d/unsafe-io"
    # A network whose proxy or mirror has an authority of its own needs that inside as well.
    [[ ! -d /usr/local/share/ca-certificates ]] || cp -rL /usr/local/share/ca-certificates "$new/usr/local/share/"
    mv "$new" "$folder/base"
}

# make_system RELEASE NAME: copies the release's untouched system to RELEASE/NAME, unless that is there already.
make_system() {
    local folder=$chroots/$1
    [[ ! -d $folder/$2 ]] || return 0
    [[ -d $folder/base ]] || bootstrap "$1"
    rm -rf --one-file-system "$folder/new"
    cp -a "$folder/base" "$folder/new"
    mv "$folder/new" "$folder/$2"
}

# copy_checkout RELEASE/NAME: puts the files that git knows or would add in that system's /src/greenpool.
copy_checkout() {
    local source=$chroots/$1/src/greenpool
    mkdir -p "$source"
    git -c safe.directory="$PWD" ls-files -z --cached --others --exclude-standard |
        tar --null --files-from=- --ignore-failed-read -c | tar -x --no-same-owner -C "$source"
    chmod -R a+rX "$source"
}

# inside online|offline RELEASE/NAME COMMAND: the namespaces take every mount and process with them when COMMAND ends.
# The root is moved with pivot_root, since Linux lets no process under chroot(2) make a user namespace.
inside() {
    local network=() variables=() name
    [[ $1 == online ]] || network=(--net)
    for name in CFLAGS DEB_BUILD_OPTIONS GREENPOOL_{LONG,SEED,SET_UP} {http,https,no}_proxy; do
        [[ -z ${!name:-} ]] || variables+=("$name=${!name}")
    done
    unshare --mount --pid --ipc --fork --kill-child "${network[@]}" sh -ec '
        mount --bind "$1" "$1"
        cd "$1"
        shift
        mount -t proc proc proc
        mount -t sysfs sysfs sys
        mount -t tmpfs tmpfs dev/shm
        mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
        pivot_root . mnt
        umount --lazy /mnt
        cd /
        env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive "$@"
        ' sh "$chroots/$2" "${variables[@]}" bash -euo pipefail -c "$3" </dev/null
}
