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
#include <time.h>
#include <unistd.h>

enum {
    RECENT_MAX = 4,
    NEARBY_DESCRIPTORS = 4,
    DESCRIPTORS_MAX = 2048, /* of one process, so that it cannot use up the time alone */
    SEARCH_MAX_US = 20000,
    UNVISITED_MAX = 8192,
    PROC_PATH_SIZE = 64,
};

struct place {
    pid_t pid;
    int fd;
};

struct search {
    char link[32]; /* what the socket's descriptors read as */
    int64_t deadline_us;
    struct place found;
    pid_t unvisited[UNVISITED_MAX];
    size_t unvisited_count;
};

static struct place recent[RECENT_MAX];

int64_t proc_cpu_time_us(void)
{
    struct timespec used = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (int64_t)used.tv_sec * 1000000 + used.tv_nsec / 1000;
}

static bool has_time(const struct search *search)
{
    return proc_cpu_time_us() < search->deadline_us;
}

static bool has_socket(struct search *search, struct place place)
{
    char path[PROC_PATH_SIZE], link[sizeof search->link] = {0};
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", place.pid, place.fd);
    if (readlinkat(AT_FDCWD, path, link, sizeof link - 1) < 0 || strcmp(link, search->link) != 0)
        return false;
    search->found = place;
    return true;
}

static DIR *open_listing(pid_t pid, const char *name)
{
    char path[PROC_PATH_SIZE];
    (void)snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return opendir(path);
}

/* Negative at the end of the listing, or of the time. */
static int next_number(const struct search *search, DIR *listing)
{
    for (const struct dirent *entry; has_time(search) && (entry = readdir(listing));)
        if (entry->d_name[0] != '.')
            return (int)strtol(entry->d_name, NULL, 10);
    return -1;
}

static bool search_process(struct search *search, pid_t pid)
{
    DIR *listing = open_listing(pid, "fd");
    if (!listing)
        return false;
    bool found = false;
    for (int i = 0, fd; !found && i < DESCRIPTORS_MAX && (fd = next_number(search, listing)) >= 0;
         i++)
        found = has_socket(search, (struct place){pid, fd});
    closedir(listing);
    return found;
}

static bool search_recent(struct search *search)
{
    for (size_t i = 0; i < RECENT_MAX && recent[i].pid; i++)
        for (int ahead = 0; ahead < NEARBY_DESCRIPTORS; ahead++)
            if (has_socket(search, (struct place){recent[i].pid, recent[i].fd + ahead}))
                return true;
    for (size_t i = 0; i < RECENT_MAX && recent[i].pid; i++)
        if (search_process(search, recent[i].pid))
            return true;
    return false;
}

/* The kernel lists them oldest first, each followed by a space. */
static void add_thread_children(struct search *search, pid_t pid, pid_t thread)
{
    char path[PROC_PATH_SIZE], word[16];
    (void)snprintf(path, sizeof path, "/proc/%d/task/%d/children", pid, thread);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    while (search->unvisited_count < UNVISITED_MAX && has_time(search) &&
           fscanf(file, "%15s", word) == 1)
        search->unvisited[search->unvisited_count++] = (pid_t)strtol(word, NULL, 10);
    (void)fclose(file);
}

static void add_children(struct search *search, pid_t pid)
{
    DIR *threads = open_listing(pid, "task");
    if (!threads)
        return;
    for (pid_t thread; (thread = next_number(search, threads)) >= 0;)
        add_thread_children(search, pid, thread);
    closedir(threads);
}

static bool search_descendants(struct search *search, pid_t ancestor)
{
    add_children(search, ancestor);
    while (search->unvisited_count > 0 && has_time(search)) {
        pid_t pid = search->unvisited[--search->unvisited_count];
        if (search_process(search, pid))
            return true;
        add_children(search, pid);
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
    static struct search search;
    search.deadline_us = proc_cpu_time_us() + SEARCH_MAX_US;
    search.unvisited_count = 0;
    (void)snprintf(search.link, sizeof search.link, "socket:[%u]", inode);
    if (!search_recent(&search) && !search_descendants(&search, ancestor))
        return 0;
    remember(search.found);

    char path[PROC_PATH_SIZE];
    (void)snprintf(path, sizeof path, "/proc/%d/exe", search.found.pid);
    ssize_t size = readlinkat(AT_FDCWD, path, exe, exe_size - 1);
    /* Had the process ended meanwhile, the link might be that of another with its number. */
    bool still_open = has_socket(&search, search.found);
    exe[size > 0 && still_open ? size : 0] = '\0';
    return search.found.pid;
}
