#include "sys/log.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int patience_ms = -1;

void log_within(int timeout_ms)
{
    patience_ms = timeout_ms;
}

void log_msg(const char *format, ...)
{
    char message[4000];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, patience_ms) != 0)
        fprintf(stderr, "postern: %s\n", message);
}

int cannot(const char *format, ...)
{
    int error = errno ? errno : EIO;
    char what[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(what, sizeof(what), format, arguments);
    va_end(arguments);
    log_msg("cannot %s: %s", what, strerror(error));
    return -error;
}

int log_failure(int error, struct buf *cause)
{
    if (error)
        log_msg("%s", buf_size(cause) ? buf_text(cause) : strerror(-error));
    buf_free(cause);
    return error;
}
