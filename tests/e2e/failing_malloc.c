/*
 * Preloaded, this makes one process's allocations fail by a seeded rule. The test steers it through
 * a file beside the library. What does not fail goes to the next allocator, which may
 * be ASan's.
 *
 * Only a failure inside ldns may end the worker. So the rule makes either ldns's own allocations
 * fail, or only the others.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static volatile struct {
    uint32_t pid, seed, failures;
    uint32_t one_in; /* or zero, for none */
    uint32_t in_ldns;
} * rule;

__attribute__((constructor)) static void map_rule(void)
{
    char path[4096];
    snprintf(path, sizeof path, "%s.shared", getenv("LD_PRELOAD"));
    int fd = open(path, O_RDWR | O_CLOEXEC);
    void *shared = mmap(NULL, sizeof *rule, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED)
        abort();
    rule = shared;
    close(fd);
}

static bool is_ldns(const void *code)
{
    Dl_info object;
    return dladdr(code, &object) && strstr(object.dli_fname, "/libldns.");
}

static bool fails(const void *caller)
{
    uint32_t one_in = rule ? rule->one_in : 0;
    if (one_in == 0 || rule->pid != (uint32_t)getpid())
        return false;
    rule->seed = rule->seed * 1664525 + 1013904223;
    if ((rule->seed >> 8) % one_in != 0 || is_ldns(caller) != rule->in_ldns)
        return false;
    rule->failures++;
    errno = ENOMEM;
    return true;
}

void *malloc(size_t size)
{
    static void *(*next)(size_t);
    if (!next)
        next = dlsym(RTLD_NEXT, "malloc");
    return fails(__builtin_return_address(0)) ? NULL : next(size);
}

void *calloc(size_t nmemb, size_t size)
{
    static void *(*next)(size_t, size_t);
    if (!next)
        next = dlsym(RTLD_NEXT, "calloc");
    return fails(__builtin_return_address(0)) ? NULL : next(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    static void *(*next)(void *, size_t);
    if (!next)
        next = dlsym(RTLD_NEXT, "realloc");
    return fails(__builtin_return_address(0)) ? NULL : next(ptr, size);
}
