#include "cli/run/host_sockets.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "sys/fdpass.h"
#include "sys/path.h"

/* The command gets empty ones, in which its own X server or tmux can listen. */
static const char *const server_directories[] = {
    "/tmp/tmux-[0-9]*", "/tmp/.X11-unix",         "/tmp/.ICE-unix",          "/tmp/screens",
    "/tmp/uscreens",    "/tmp/podman-run-[0-9]*", "/tmp/storage-run-[0-9]*", NULL};

/* An overlay would close these too, but a program should not even find them. */
static const char *const well_known[] = {"/tmp/ssh-??????*",
                                         "/var/lib/lxd/unix.socket*",
                                         "/var/lib/incus/unix.socket*",
                                         "/var/snap/lxd/common/lxd/unix.socket",
                                         "/var/lib/sss/pipes",
                                         "/dev/log",
                                         "/dev/mqueue",
                                         NULL};

/* What /run holds that is no service: disks, and NixOS's programs. */
static const char *const kept[] = {"/run/media", "/run/current-system", "/run/opengl-driver*",
                                   "/run/wrappers", NULL};

/* Each names a socket: by a path that starts at its first slash, or in a way of its own. */
static const char *const variables[] = {
    "DOCKER_HOST",
    "CONTAINER_HOST",
    "CONTAINERD_ADDRESS",
    "BUILDKIT_HOST",
    "SSH_AUTH_SOCK",
    "GPG_AGENT_INFO",
    "DBUS_SESSION_BUS_ADDRESS",
    "DBUS_SYSTEM_BUS_ADDRESS",
    "NOTIFY_SOCKET",
    "TMUX",
    "VSCODE_IPC_HOOK_CLI",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "SWAYSOCK",
    "I3SOCK",
    "KITTY_LISTEN_ON",
};

/* Whether the variable leads to a socket that can be seen now, whose path is then in `path`. */
static bool find_socket(const char *variable, char path[PATH_MAX])
{
    const char *value = getenv(variable);
    if (!value)
        return false;
    const char *slash = strchr(value, '/');
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    if (slash)
        (void)snprintf(path, PATH_MAX, "%.*s", (int)strcspn(slash, ",;:"), slash);
    else if (*value == ':')
        (void)snprintf(path, PATH_MAX, "/tmp/.X11-unix/X%.*s", (int)strcspn(value + 1, "."),
                       value + 1);
    else
        (void)snprintf(path, PATH_MAX, "%s/%s", runtime ? runtime : "", value);
    struct stat status;
    return stat(path, &status) == 0 && S_ISSOCK(status.st_mode);
}

/* Whatever of this is missing on the host is missing inside too, which is no failure. */
static void keep(struct layout *layout, const char *path, enum place_kind kind)
{
    char real[PATH_MAX];
    if (!path || !realpath(path, real) || layout_holds_home(layout, real))
        return;
    paths_add(&layout->kept, path);
    if (kind != PLACE_READ || places_at(&layout->places, real)->kind == PLACE_HIDDEN)
        layout_add_default(layout, real, kind, ORIGIN_SYSTEM);
}

/* Anyone can put a link in /tmp, and following it would let them choose what is covered. */
static void add_matches(struct layout *layout, const char *const *patterns, enum place_kind kind)
{
    glob_t found = {0};
    for (; *patterns; patterns++)
        glob(*patterns, GLOB_NOSORT | (found.gl_pathc ? GLOB_APPEND : 0), NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];
        struct stat status;
        if (kind == PLACE_READ)
            keep(layout, path, kind);
        else if (lstat(path, &status) == 0 && !path_within(layout->cwd, path) &&
                 (S_ISDIR(status.st_mode) || (S_ISSOCK(status.st_mode) && kind == PLACE_HIDDEN)))
            layout_add_default(layout, path, kind, ORIGIN_SYSTEM);
    }
    globfree(&found);
}

void host_sockets_add_places(struct layout *layout)
{
    layout_add_default(layout, "/run", PLACE_HIDDEN, ORIGIN_SYSTEM);
    layout_add_default(layout, "/var/run", PLACE_HIDDEN, ORIGIN_SYSTEM);
    keep(layout, "/run/lock", PLACE_RUNTIME);
    keep(layout, getenv("XDG_RUNTIME_DIR"), PLACE_RUNTIME);
    keep(layout, "/etc/resolv.conf", PLACE_READ);
    keep(layout, "/run/shm", PLACE_READ);
    add_matches(layout, kept, PLACE_READ);
    add_matches(layout, server_directories, PLACE_RUNTIME);
    add_matches(layout, well_known, PLACE_HIDDEN);

    char path[PATH_MAX], real[PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        if (find_socket(variables[i], path) && realpath(path, real) &&
            places_at(&layout->places, real)->kind != PLACE_EXPOSED &&
            places_at(&layout->places, real)->kind != PLACE_RUNTIME)
            layout_add_default(layout, real, PLACE_HIDDEN, ORIGIN_SYSTEM);

    /* Version managers put links to their programs in the runtime directory. */
    const char *search = getenv("PATH");
    for (size_t size; search && *search; search += size + (search[size] == ':')) {
        size = strcspn(search, ":");
        (void)snprintf(path, sizeof path, "%.*s", (int)size, search);
        if (path_within(path, "/run") && strcmp(path_name(path), "bin") == 0)
            keep(layout, path, PLACE_READ);
    }
}

/* A stream socket refuses a datagram's type before it hears of it, and only if it is there. */
bool host_socket_is_live(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int file = path_open(path), fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    (void)snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", file);
    bool live = file >= 0 && (fd < 0 || connect(fd, (void *)&address, sizeof address) == 0 ||
                              errno != ECONNREFUSED);
    fdpass_close((int[]){file, fd}, 2);
    return live;
}

/* An address on the network is left alone: the policy decides about that. */
void host_sockets_unset_variables(const struct layout *layout)
{
    char path[PATH_MAX], real[PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);
        bool remote =
            value && (strncmp(value, "tcp://", 6) == 0 || strncmp(value, "ssh://", 6) == 0);
        if (!remote && !(find_socket(variables[i], path) && realpath(path, real) &&
                         places_at(&layout->places, real)->kind == PLACE_EXPOSED))
            unsetenv(variables[i]);
    }
    unsetenv("SSH_AGENT_PID");
    if (!getenv("TMUX"))
        unsetenv("TMUX_PANE");
    if (!getenv("DISPLAY"))
        unsetenv("XAUTHORITY");
}
