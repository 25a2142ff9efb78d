/* Which records a reader wants. It owns nothing, and a zeroed filter takes all. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <time.h>

enum {
    LOG_TIME_SIZE = sizeof "2026-12-25T09:30:00.123Z"
};

/* Any one of them will do. With none, anything will. */
struct choices {
    const char *const *items;
    size_t count;
};

struct filter {
    struct choices hosts; /* names, "*.name" or addresses */
    struct choices sandboxes, events, reasons;
    unsigned long long conn;
    bool denied;
    char since[LOG_TIME_SIZE], until[LOG_TIME_SIZE];
};

bool filter_takes(const struct filter *filter, const json_t *record);

/* Whether `text` is something that `hosts` can hold. */
bool filter_is_host(const char *text);

/* Turns an age such as 10m, or a date with an optional time and zone, into the log's own form. */
int filter_parse_time(char stamp[LOG_TIME_SIZE], const char *text, time_t now);
