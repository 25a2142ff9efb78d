/* Whole small files, read and written with blocking calls. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"

/* Appends the file to `out`. Returns -EFBIG, without reading on, once it exceeds `limit` bytes. */
int file_read(const char *path, size_t limit, struct buf *out);
int file_read_to_end(int fd, size_t limit, struct buf *out);

/* The same, but it never waits for a pipe or a device: anything but a regular file is -ESPIPE. */
int file_read_regular(const char *path, size_t limit, struct buf *out);

/* Writes a setting, such as a file under /proc/sys. */
int file_set(const char *path, const char *text);

/* A reader, or a crash, finds the old contents or the new ones. */
int file_replace(const char *path, const struct buf *contents, mode_t mode);

/* Tries whether that could work, and leaves the file as it is. */
int file_check_replace(const char *path);
