#include "supervisor/answer_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "sys/loop.h"

int answer_file_open(const struct state_dir *dir, const char *sandbox, uint32_t instance)
{
    char name[NAME_MAX + 1];
    if (dir->temporary)
        return -ENOENT;
    int fd = openat(dir->fd, state_name_for(name, STATE_ANSWERS_NAME, sandbox, instance),
                    O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    return fd < 0 ? -errno : fd;
}

void answer_file_remove(const struct state_dir *dir, const char *sandbox, uint32_t instance)
{
    char name[NAME_MAX + 1];
    unlinkat(dir->fd, state_name_for(name, STATE_ANSWERS_NAME, sandbox, instance), 0);
}

void answer_files_sweep(const struct state_dir *dir)
{
    time_t boot = time(NULL) - (time_t)(loop_now_ms() / 1000);
    struct stat status;
    DIR *listing = opendir(dir->path);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (strncmp(entry->d_name, STATE_ANSWERS_NAME "-", strlen(STATE_ANSWERS_NAME "-")) == 0 &&
            fstatat(dir->fd, entry->d_name, &status, 0) == 0 && status.st_mtime < boot)
            unlinkat(dir->fd, entry->d_name, 0);
    closedir(listing);
}
