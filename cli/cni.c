/* postern cni install and postern cni remove: the plugin's place on a node. */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "cli/cni/install.h"
#include "cli/commands.h"
#include "ipc/pod.h"
#include "sys/gate.h"
#include "sys/log.h"
#include "sys/path.h"
#include "sys/state_dir.h"

enum {
    LOOK_AGAIN_MS = 2000
};

struct places {
    const char *conf, *bin, *state;
};

/* The lock lasts until this process ends, so that no installer undoes a removal. */
static int open_places(struct places *places, const struct options *options)
{
    *places = (struct places){options->conf_dir ? options->conf_dir : "/etc/cni/net.d",
                              options->bin_dir ? options->bin_dir : "/opt/cni/bin",
                              options->state_dir ? options->state_dir : STATE_DIR_DAEMON};
    if (*places->state != '/')
        return options_misused(options, "--state-dir must be an absolute path");
    int fd = open(places->bin, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0)
        log_msg("waiting for another `postern cni` to end");
    if (fd >= 0 && flock(fd, LOCK_EX) == 0)
        return 0;
    cannot("use %s", places->bin);
    return EXIT_FAILURE;
}

static int install(const struct places *places)
{
    int error = cni_binary_install(places->bin);
    return error ? error : cni_conflist_add(places->conf, places->state);
}

/* The first process of a container gets only the signals that it handles. */
static void on_stop(int number)
{
    (void)number;
    _exit(EXIT_SUCCESS);
}

/* A failure is said once, until a round goes well. */
static void repair_pods(const struct places *places, const char *cri_socket)
{
    static bool has_failed;
    struct buf cause = {0};
    int error = cni_repair_pods(cri_socket, places->state, &cause);
    if (error && !has_failed)
        log_msg("warning: cannot restart pods that miss the plugin: %s: %s", cri_socket,
                buf_size(&cause) ? buf_text(&cause) : strerror(-error));
    has_failed = error != 0;
    buf_free(&cause);
}

static int keep_installed(const struct places *places, const char *cri_socket)
{
    signal(SIGTERM, on_stop);
    struct pollfd changes = {inotify_init1(IN_NONBLOCK | IN_CLOEXEC), .events = POLLIN};
    if (inotify_add_watch(changes.fd, places->conf, IN_CLOSE_WRITE | IN_MOVE | IN_DELETE) < 0)
        return cannot("watch %s", places->conf);
    for (int last = 0;;) {
        int error = install(places);
        if (error == -EAGAIN && last != -EAGAIN)
            log_msg("waiting for a CNI configuration in %s", places->conf);
        else if (error && error != -EAGAIN)
            return error;
        else if (!error && cri_socket)
            repair_pods(places, cri_socket);
        last = error;
        poll(&changes, 1, LOOK_AGAIN_MS);
        for (char unread[4 * KIB]; read(changes.fd, unread, sizeof unread) > 0;)
            continue;
    }
}

int command_cni_install(const struct options *options)
{
    if (options->cri_socket && !options->watch)
        return options_misused(options, "--cri-socket needs --watch");
    struct places places;
    int status = open_places(&places, options);
    if (status)
        return status;
    int error = options->watch ? keep_installed(&places, options->cri_socket) : install(&places);
    if (error == -EAGAIN)
        log_msg("%s has no CNI configuration to add to, or its first is not valid", places.conf);
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* No DEL will come for them, and each would hold its pod's address for good. */
static int remove_gates(const char *state_dir)
{
    char pin[PATH_MAX];
    int error = 0;
    DIR *listing = opendir(pod_path(pin, state_dir, "", ""));
    for (const struct dirent *entry; (entry = listing_next(listing));)
        if (fnmatch("*" POD_PIN, entry->d_name, 0) == 0 &&
            (errno = -gate_remove(pod_path(pin, state_dir, entry->d_name, ""))))
            error = cannot("remove %s", pin);
    return error;
}

int command_cni_remove(const struct options *options)
{
    struct places places;
    int status = open_places(&places, options);
    if (status)
        return status;
    bool failed = cni_conflist_remove(places.conf) || cni_binary_remove(places.bin) ||
                  remove_gates(places.state);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
