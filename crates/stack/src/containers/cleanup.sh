# shellcheck shell=sh
# Removes one project's containers, networks, volumes, built images and copied mounts once its standard input ends,
# which it also does when corewise is killed. It leads the process group in which the project is started.
engine=$1 project=$2 copies=$3 resolved=$4
trap '' HUP INT TERM
read -r state
kill -s TERM 0
# A daemon may still complete a request of a start that was cut short.
[ "$state" = started ] || sleep 2

own() { "$engine" "$@" --quiet --filter "label=com.docker.compose.project=$project"; }

# Podman removes a container only after those that depend on it, so this may take several passes.
image=
for _ in 1 2 3 4 5; do
    containers=$(own ps --all)
    [ "$containers" ] || break
    for container in $containers; do
        [ "$image" ] || [ ! -d "$copies" ] || image=$("$engine" inspect --format '{{.Image}}' "$container")
        "$engine" kill "$container"
        "$engine" rm --force --volumes "$container"
    done
done
for network in $(own network ls); do "$engine" network rm "$network"; done
for volume in $(own volume ls); do "$engine" volume rm "$volume"; done

# It holds the values of variables.
rm -f "$resolved"
# Only the engine can remove what another user has written in a container.
rm -rf "$copies" || { [ "$engine" = podman ] && podman unshare rm -rf "$copies"; } || {
    "$engine" run --rm --network none --user 0 --volume "$copies:/copies" --entrypoint chmod "$image" -R a+rwX /copies
    rm -rf "$copies"
}
for built in $("$engine" images --format '{{.Repository}}' | grep -F "$project"); do
    "$engine" rmi --no-prune "$built"
done
