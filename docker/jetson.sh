#!/bin/bash
# Builds and runs the yolov7sd container on a Jetson.
set -euo pipefail

usage() {
    cat <<'END'
usage: docker/jetson.sh COMMAND [OPTION]...

  doctor, run, bench, build   the yolov7sd command of that name, in the container; try `run --help`
  shell                       a shell in the container
  image                       build the image for this JetPack (done for you the first time)
  enable [OPTION]...          `run` now and at every boot, restarting on failure (needs sudo)
  disable                     undo that (needs sudo)

The container can write to the current folder, /media, /mnt and /tmp, and can read /home.
END
}

SCRIPT=$(readlink -f "$0")
readonly SCRIPT SCRIPTS=${SCRIPT%/*}
readonly SERVICE=yolov7sd
readonly HEARTBEAT=/run/yolov7sd/heartbeat
readonly RUNTIME_LISTS=/etc/nvidia-container-runtime/host-files-for-container.d
readonly DLA_COMPILER=/usr/lib/aarch64-linux-gnu/nvidia/libnvdla_compiler.so
# Where the host's system files are. The tests point this at a folder.
readonly HOST=${JETSON_ROOT:-}
readonly SETTINGS=$HOST/etc/yolov7sd
readonly UNIT=$HOST/etc/systemd/system/$SERVICE.service

fail() {
    echo "error: $*" >&2
    exit 1
}

# Sets l4t, base_image and image.
detect_jetpack() {
    local file=$HOST/etc/nv_tegra_release pattern='^# R([0-9]+) .*REVISION: ([0-9]+(\.[0-9]+)*)'
    [[ -f $file && $(<"$file") =~ $pattern ]] ||
        fail "this is not a Jetson (no release in /etc/nv_tegra_release): on a PC, use 'pip install .'"
    l4t=${BASH_REMATCH[1]}.${BASH_REMATCH[2]}
    case $l4t in
    32.7.*) base_image="l4t-base:r32.7.1" ;;
    35.2.*) base_image="l4t-jetpack:r35.2.1" ;;
    35.3.*) base_image="l4t-jetpack:r35.3.1" ;;
    35.[4-9].*) base_image="l4t-jetpack:r35.4.1" ;;
    36.3.*) base_image="l4t-jetpack:r36.3.0" ;;
    36.[4-9].*) base_image="l4t-jetpack:r36.4.0" ;;
    2?.* | 3[0-6].*) fail "L4T $l4t is too old: flash JetPack 4.6.1, 5.1, 6.0 or later (docs/jetson.md)" ;;
    *) fail "there is no image for L4T $l4t: see 'Without Docker' in docs/jetson.md" ;;
    esac
    image=yolov7sd:${base_image#*:}
}

check_docker() {
    local runtimes
    command -v docker >/dev/null ||
        fail "Docker is missing: run 'sudo apt-get install docker.io nvidia-container'"
    # Some releases of the client exit 0 here without a server, and only leave the answer empty.
    runtimes=$(docker info --format '{{json .Runtimes}}' 2>&1) || true
    case $runtimes in
    *'"nvidia"'*) ;;
    *'permission denied'*)
        fail "you may not use Docker: run 'sudo usermod -aG docker ${USER:-}' and log in again"
        ;;
    *'"runc"'*)
        fail "Docker has no nvidia runtime: run 'sudo apt-get install nvidia-container', on JetPack 6 also" \
            "'sudo nvidia-ctk runtime configure --runtime=docker', then 'sudo systemctl restart docker'"
        ;;
    *) fail "Docker does not answer: run 'sudo systemctl start docker'. It said: $runtimes" ;;
    esac
}

# The runtime mounts these from the host, and skips what is missing without a word.
check_host_libraries() {
    local path
    case $l4t in
    32.*)
        for path in "$RUNTIME_LISTS"/{cuda,cudnn,tensorrt}.csv /usr/local/cuda-10.2/bin/nvcc \
            /usr/lib/python3.6/dist-packages/tensorrt; do
            [[ -e $HOST$path ]] || fail "$path is missing: run 'sudo apt-get install nvidia-jetpack'"
        done
        ;;
    36.[4-9].*)
        [[ -e $HOST$DLA_COMPILER ]] ||
            fail "TensorRT needs $DLA_COMPILER: run 'sudo apt-get install nvidia-l4t-dla-compiler'"
        ;;
    esac
}

build_image() {
    echo "building $image for L4T $l4t" >&2
    # Standard output stays free for detections.
    docker build --network host --file "${SCRIPTS%/*}/jetson.Dockerfile" \
        --build-arg "BASE_IMAGE=nvcr.io/nvidia/$base_image" --tag "$image" "${SCRIPTS%/*}" >&2
}

prepare() {
    detect_jetpack
    check_docker
    check_host_libraries
    docker image inspect "$image" >/dev/null 2>&1 || build_image
}

# Usage: mount_path SOURCE TARGET [readonly]. The option is a CSV row, so paths are quoted.
mount_path() {
    options+=(--mount "type=bind,\"source=${1//\"/\"\"}\",\"target=${2//\"/\"\"}\"${3:+,$3}")
}

# Usage: share PATH [readonly]. Shows a host path, if it exists, under its own name.
share() {
    if [[ -e $HOST$1 && $1 != "$PWD" ]]; then
        mount_path "$HOST$1" "$1" "${2:-}"
    fi
}

add_folders() {
    case $PWD in
    / | /app | /bin | /cache | /dev | /etc | /lib | /run | /usr | /usr/bin | /usr/lib | /usr/local | /var)
        fail "$PWD would hide the container's own files: start from another folder"
        ;;
    esac
    # The container is deleted when it ends, so writing anywhere else must fail rather than be lost.
    options+=(--read-only --tmpfs "${HEARTBEAT%/*}" --volume yolov7sd-cache:/cache --workdir "$PWD")
    mount_path "$PWD" "$PWD"
    share /home readonly
    share /media
    share /mnt
    # Holds the sockets of X11 and of Argus, whose own mount would go stale when its daemon restarts.
    share /tmp
}

add_board() {
    local path
    for path in "$HOST"/dev/video*; do
        if [[ -e $path ]]; then
            options+=(--device "${path#"$HOST"}")
        fi
    done
    for path in /dev/v4l /etc/enctune.conf /etc/nv_tegra_release /etc/nvpmodel.conf /var/lib/nvpmodel; do
        share "$path" readonly
    done
    if ! grep -qs "$DLA_COMPILER" "$HOST$RUNTIME_LISTS"/*.csv; then
        share "$DLA_COMPILER" readonly
    fi
    # From 1.10, which brought nvidia-ctk, the runtime mounts CUDA and TensorRT only if asked. JetPack 4's
    # own runtime always mounts them, and may take the request for a requirement that it cannot meet.
    if [[ $l4t == 32.* && -e $HOST/usr/bin/nvidia-ctk ]]; then
        options+=(--env NVIDIA_REQUIRE_JETPACK=csv-mounts=all)
    fi
    if [[ -r $HOST/proc/device-tree/model ]]; then
        options+=(--env "YOLOV7SD_BOARD_MODEL=$(tr -d '\0' <"$HOST/proc/device-tree/model")")
    fi
}

add_display() {
    # A display forwarded by ssh has no EGL, and with it the CSI camera and the decoder fail to start.
    [[ ${DISPLAY:-} == :* ]] || return 0
    # OpenCV's window draws through shared memory.
    options+=(--env DISPLAY --ipc host)
    local cookie=${XAUTHORITY:-${HOME:-}/.Xauthority}
    if [[ -f $cookie ]]; then
        mount_path "$cookie" /run/Xauthority readonly
        options+=(--env XAUTHORITY=/run/Xauthority)
    fi
}

# Sets options, for `docker run`.
choose_options() {
    # With the host's network, loopback means the board itself. Docker's copy of the output would grow
    # without limit, so there is none.
    options=(--rm --init --runtime nvidia --network host --log-driver none)
    add_folders
    add_board
    add_display
    local name
    for name in "${!YOLOV7SD_@}"; do
        options+=(--env "$name")
    done
    # Through a terminal, messages and detections would arrive mixed, so a pipe gets none.
    if [[ -t 0 && -t 1 && -t 2 ]]; then
        options+=(--interactive --tty)
    fi
}

run_once() {
    prepare
    choose_options
    exec docker run "${options[@]}" --no-healthcheck "$image" "$@"
}

signal_when_unhealthy() {
    until [[ $(docker inspect --format '{{.State.Health.Status}}' "$SERVICE" 2>/dev/null) == unhealthy ]]; do
        sleep 10 >/dev/null 2>&1
    done
    kill -USR1 $$
}

stop_service_container() {
    docker stop "$SERVICE" >/dev/null || kill "$client" || true
    wait "$client" || true
}

stop_stalled_container() {
    echo "error: frames have stopped: restarting" >&2
    stop_service_container
    # A CSI camera that has hung stays hung until its daemon is restarted.
    systemctl try-restart nvargus-daemon 2>/dev/null || true
    exit 1
}

# What the service runs. Docker only labels a container unhealthy; this makes it a failure, which systemd
# answers with a new start, and each start looks for the cameras afresh.
supervise() {
    prepare
    choose_options
    docker rm --force "$SERVICE" >/dev/null 2>&1 || true
    docker run "${options[@]}" --name "$SERVICE" "$image" yolov7sd run "$@" --heartbeat "$HEARTBEAT" &
    client=$!
    trap 'stop_service_container; exit 0' TERM INT
    trap stop_stalled_container USR1
    signal_when_unhealthy &
    watcher=$!
    trap 'kill "$watcher" 2>/dev/null || true' EXIT
    wait "$client"
}

check_root() {
    [[ -w ${UNIT%/*} ]] || fail "this changes a system service: run it with sudo"
}

enable_service() {
    check_root
    prepare
    choose_options # Refuses now what the service would refuse at every start.
    # The service runs as root, so it gets a copy of this script that only root can change.
    install -D -m 755 "$SCRIPT" "$SETTINGS/jetson.sh"
    local name
    # Options may hold passwords.
    install -m 600 /dev/null "$SETTINGS/start"
    {
        printf 'cd %q || exit\n' "$PWD"
        for name in "${!YOLOV7SD_@}"; do
            printf 'export %s=%q\n' "$name" "${!name}"
        done
        printf 'exec'
        printf ' %q' "$SETTINGS/jetson.sh" supervise "$@"
        echo
    } >"$SETTINGS/start"
    install -m 644 "$SCRIPTS/$SERVICE.service" "$UNIT"
    systemctl daemon-reload
    systemctl enable "$SERVICE"
    systemctl restart "$SERVICE"
    echo "started; follow it with: journalctl -fu $SERVICE"
}

disable_service() {
    check_root
    [[ -e $UNIT ]] || return 0
    systemctl disable --now "$SERVICE"
    rm -f "$UNIT" "$SETTINGS/start" "$SETTINGS/jetson.sh"
    systemctl daemon-reload
}

case ${1:-} in
doctor | run | bench | build) run_once yolov7sd "$@" ;;
shell) run_once bash "${@:2}" ;;
image)
    detect_jetpack
    check_docker
    build_image
    ;;
enable) enable_service "${@:2}" ;;
disable) disable_service ;;
supervise) supervise "${@:2}" ;;
-h | --help) usage ;;
*)
    usage >&2
    exit 2
    ;;
esac
