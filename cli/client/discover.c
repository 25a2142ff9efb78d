#include "cli/client/discover.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ipc/control_socket.h"
#include "ipc/instances.h"

static void search_runs_dir(struct discovery *discovery, const char *path)
{
    struct stat status;
    if (lstat(path, &status) < 0 || !S_ISDIR(status.st_mode))
        return;
    struct buf pattern = {0};
    glob_t found;
    buf_printf(&pattern, "%s/{" RUN_DIR_PREFIX "," ROSTER_PREFIX "}*", path);
    if (glob(buf_text(&pattern), GLOB_BRACE, NULL, &found) == 0) {
        for (char **each = found.gl_pathv; *each; each++) {
            struct buf entry = {0};
            const char *dir = instances_read(*each, &entry) ? buf_text(&entry) : *each;
            discovery->on_dir(discovery, dir, status.st_uid);
            buf_free(&entry);
        }
        globfree(&found);
    }
    buf_free(&pattern);
}

static void search_other_users(struct discovery *discovery, const char *own)
{
    glob_t found;
    if (glob(RUNS_DIR_PREFIX "[0-9]*", 0, NULL, &found) != 0)
        return;
    for (char **each = found.gl_pathv; *each; each++)
        if (strcmp(*each, own) != 0)
            search_runs_dir(discovery, *each);
    globfree(&found);
}

static void search_beacons(struct discovery *discovery)
{
    FILE *sockets = fopen("/proc/net/unix", "re");
    if (!sockets)
        return;
    char line[256], name[BEACON_NAME_SIZE];
    while (fgets(line, sizeof line, sockets)) {
        /* The flags 00010000 mark a listener. */
        if (sscanf(line, "%*s %*s %*s 00010000 %*s %*s %*s @%31s", name) != 1)
            continue;
        int fd = beacon_connect(name);
        if (fd >= 0)
            discovery->on_beacon(discovery, fd);
    }
    fclose(sockets);
}

void discover(struct discovery *discovery)
{
    char own[RUNS_DIR_SIZE];
    discovery->on_dir(discovery, STATE_DIR_DAEMON, ANY_UID);
    search_runs_dir(discovery, runs_dir_path(own));
    if (geteuid() == 0)
        search_other_users(discovery, own);
    search_beacons(discovery);
}
