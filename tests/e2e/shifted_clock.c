/*
 * Preloaded into postern. A file beside it holds two 64-bit numbers, which a test may
 * change at any time: the seconds to add to the wall clock, and to the boot clock. The monotonic
 * clock is left alone, as a suspend leaves it.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *shifts;
static int (*real)(clockid_t clock, struct timespec *now);

static void set_up(void)
{
    *(void **)&real = dlsym(RTLD_NEXT, "clock_gettime");
    char path[4096];
    snprintf(path, sizeof path, "%s.shared", getenv("LD_PRELOAD"));
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    shifts = mmap(NULL, 2 * sizeof *shifts, PROT_READ, MAP_SHARED, fd, 0);
    if (shifts == MAP_FAILED)
        abort();
    close(fd);
}

/* Before the worker is confined, and can open no file. */
__attribute__((constructor)) static void on_load(void)
{
    if (!real)
        set_up();
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    on_load();
    int result = real(clock, now);
    if (clock == CLOCK_REALTIME || clock == CLOCK_BOOTTIME)
        now->tv_sec += shifts[clock == CLOCK_BOOTTIME];
    return result;
}
