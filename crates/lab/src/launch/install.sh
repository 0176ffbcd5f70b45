# shellcheck shell=sh disable=SC3067 # The sh of every Linux has test -O.
# Finds a build of corewise on this host, or receives a copy on standard input. install.rs is the other side.

# Usage: main SYSTEM CHECKSUM BYTES PATH, which describe the build on the controller's host.
main() {
    checksum=$2 bytes=$3
    for tool in cat chmod cksum head id mkdir mktemp mv uname; do
        command -v "$tool" >/dev/null || finish lacks "$tool"
    done
    [ "$(uname -sm)" = "$1" ] || finish foreign "$(uname -sm)"
    # Another user could have put anything at that path here.
    [ -O "$4" ] && use "$4"
    use "$(command -v corewise)"

    umask 022
    cache=${XDG_CACHE_HOME:-${HOME:+$HOME/.cache}}
    temporary=${TMPDIR:-/tmp}/corewise-agents-$(id -u)
    mine "$temporary" && use "$temporary/$checksum-$bytes/corewise"
    case $cache in /*) keep_in "$cache/corewise/agents" ;; esac
    mkdir -m 700 "$temporary" 2>/dev/null
    keep_in "$temporary"
    finish nowhere
}

say() {
    printf 'corewise-%s %s\n' "$1" "$(printf %s "$2" | tr '\n' ' ')"
}

finish() {
    say "$@"
    exit
}

mine() {
    [ -d "$1" ] && [ -O "$1" ] && [ ! -L "$1" ]
}

is_the_build() {
    [ -f "$1" ] && [ -x "$1" ] && [ "$(cksum 2>/dev/null <"$1")" = "$checksum $bytes" ]
}

# Returns only if the file is not the build.
use() {
    is_the_build "$1" || return
    cause=$("$1" --version 2>&1 </dev/null) || finish broken "${cause:-exit status $?}"
    finish ready "$1"
}

# Returns only if the folder cannot hold the build.
keep_in() {
    place=$1/$checksum-$bytes
    # Old copies are removed by their time of last use.
    mine "$1" && touch -c "$place" 2>/dev/null && use "$place/corewise"
    if ! cause=$(mkdir -p "$1" 2>&1); then
        say refused "$cause"
    elif ! mine "$1"; then
        say refused "$1 is a link or another user's"
    else
        find "$1" -mindepth 1 -maxdepth 1 -name '[0-9]*-[0-9]*' -mtime +30 -exec rm -rf {} + 2>/dev/null
        # What receive says goes to the controller, and its errors into the variable.
        { cause=$(receive 2>&1 >&3); } 3>&1 && use "$place/corewise"
        rmdir "$place" 2>/dev/null
        say refused "$1: $cause"
    fi
}

receive() {
    mkdir -p "$place" && part=$(mktemp "$place/part.XXXXXX") || return
    trap 'rm -f "$part"' EXIT
    trap exit HUP PIPE TERM
    chmod 755 "$part"
    [ -x "$part" ] || fail "programs cannot be run from it (noexec)"
    say send
    # A copy that does not fit must still be read to its end, before the next folder is tried.
    head -c "$bytes" | { cat >"$part" || ! cat >/dev/null; } || return
    is_the_build "$part" || fail "the copy was changed on its way"
    # Over NFS, replacing a copy that arrived meanwhile would crash the processes that run it.
    is_the_build "$place/corewise" || mv -f "$part" "$place/corewise"
}

fail() {
    echo "$1" >&2
    exit 1
}
