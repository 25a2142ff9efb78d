/*
 * The likeliest places come first: the descriptors next to those that were last found, the rest of
 * those processes, and then the tree of processes, youngest first.
 */
#include "worker/owner/proc.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "worker/owner/effort.h"

enum {
    RECENT_MAX = 4,
    NEARBY_DESCRIPTORS = 4,
    DESCRIPTORS_MAX = 2048, /* of one process, so that it cannot use up the time alone */
    EFFORT_US = 20000,
    UNVISITED_MAX = 8192,
    PROC_PATH_SIZE = 64,
};

struct place {
    pid_t pid;
    int fd;
};

struct hunt {
    char link[32]; /* what the socket's descriptors read as */
    int64_t deadline_us;
    struct place found;
    pid_t unvisited[UNVISITED_MAX];
    size_t unvisited_count;
};

static struct place recent[RECENT_MAX];

static bool has_time(const struct hunt *hunt)
{
    return effort_used_us() < hunt->deadline_us;
}

static bool holds(struct hunt *hunt, struct place place)
{
    char path[PROC_PATH_SIZE], link[sizeof hunt->link] = {0};
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", place.pid, place.fd);
    if (readlinkat(AT_FDCWD, path, link, sizeof link - 1) < 0 || strcmp(link, hunt->link) != 0)
        return false;
    hunt->found = place;
    return true;
}

static DIR *open_listing(pid_t pid, const char *name)
{
    char path[PROC_PATH_SIZE];
    (void)snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return opendir(path);
}

/* Negative at the end of the listing, or of the time. */
static int next_number(const struct hunt *hunt, DIR *listing)
{
    for (const struct dirent *entry; has_time(hunt) && (entry = readdir(listing));)
        if (entry->d_name[0] != '.')
            return (int)strtol(entry->d_name, NULL, 10);
    return -1;
}

static bool search_process(struct hunt *hunt, pid_t pid)
{
    DIR *listing = open_listing(pid, "fd");
    if (!listing)
        return false;
    bool found = false;
    for (int i = 0, fd; !found && i < DESCRIPTORS_MAX && (fd = next_number(hunt, listing)) >= 0;
         i++)
        found = holds(hunt, (struct place){pid, fd});
    closedir(listing);
    return found;
}

static bool search_recent(struct hunt *hunt)
{
    for (size_t i = 0; i < RECENT_MAX && recent[i].pid; i++)
        for (int ahead = 0; ahead < NEARBY_DESCRIPTORS; ahead++)
            if (holds(hunt, (struct place){recent[i].pid, recent[i].fd + ahead}))
                return true;
    for (size_t i = 0; i < RECENT_MAX && recent[i].pid; i++)
        if (search_process(hunt, recent[i].pid))
            return true;
    return false;
}

/* The kernel lists them oldest first, each followed by a space. */
static void add_thread_children(struct hunt *hunt, pid_t pid, pid_t thread)
{
    char path[PROC_PATH_SIZE], word[16];
    (void)snprintf(path, sizeof path, "/proc/%d/task/%d/children", pid, thread);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    while (hunt->unvisited_count < UNVISITED_MAX && has_time(hunt) &&
           fscanf(file, "%15s", word) == 1)
        hunt->unvisited[hunt->unvisited_count++] = (pid_t)strtol(word, NULL, 10);
    (void)fclose(file);
}

static void add_children(struct hunt *hunt, pid_t pid)
{
    DIR *threads = open_listing(pid, "task");
    if (!threads)
        return;
    for (pid_t thread; (thread = next_number(hunt, threads)) >= 0;)
        add_thread_children(hunt, pid, thread);
    closedir(threads);
}

static bool search_descendants(struct hunt *hunt, pid_t ancestor)
{
    add_children(hunt, ancestor);
    while (hunt->unvisited_count > 0 && has_time(hunt)) {
        pid_t pid = hunt->unvisited[--hunt->unvisited_count];
        if (search_process(hunt, pid))
            return true;
        add_children(hunt, pid);
    }
    return false;
}

static void remember(struct place place)
{
    size_t replaced = 0;
    while (replaced < RECENT_MAX - 1 && recent[replaced].pid != place.pid)
        replaced++;
    memmove(recent + 1, recent, replaced * sizeof *recent);
    recent[0] = place;
}

pid_t proc_find_owner(pid_t ancestor, uint32_t inode, char *exe, size_t exe_size)
{
    static struct hunt hunt;
    hunt.deadline_us = effort_used_us() + EFFORT_US;
    hunt.unvisited_count = 0;
    (void)snprintf(hunt.link, sizeof hunt.link, "socket:[%u]", inode);
    if (!search_recent(&hunt) && !search_descendants(&hunt, ancestor))
        return 0;
    remember(hunt.found);

    char path[PROC_PATH_SIZE];
    (void)snprintf(path, sizeof path, "/proc/%d/exe", hunt.found.pid);
    ssize_t size = readlinkat(AT_FDCWD, path, exe, exe_size - 1);
    /* Had the process ended meanwhile, the link might be that of another with its number. */
    bool still_held = holds(&hunt, hunt.found);
    exe[size > 0 && still_held ? size : 0] = '\0';
    return hunt.found.pid;
}
