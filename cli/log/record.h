/* What an audit record is about, and whether a reader wants it. */
#pragma once

#include <time.h>

#include "base/text.h"
#include "cli/common/json.h"
#include "wire/addr.h"

/* How many events it stands for. */
uint64_t record_count(const json_t *record);

/* The address in `destination` or `upstream`; false if there is none. */
bool record_address(const json_t *record, const char *key, struct addr *address);

/* Its host, or else the address that it was aimed at, or else "". */
const char *record_host(const json_t *record, char address[ADDR_TEXT_SIZE]);

/* Appends that, with the port, as printable text. */
void record_append_target(struct buf *out, const json_t *record);

enum {
    LOG_TIME_SIZE = sizeof "2026-12-25T09:30:00.123Z"
};

/* It owns nothing. A record must match one item of each list that has any. Zeroed, it takes all. */
struct filter {
    struct text_list hosts; /* names, "*.name" or addresses */
    struct text_list sandboxes, events, reasons;
    unsigned long long conn;
    bool denied;
    char since[LOG_TIME_SIZE], until[LOG_TIME_SIZE];
};

bool filter_takes(const struct filter *filter, const json_t *record);

/* Whether `text` is something that `hosts` can hold. */
bool filter_is_host(const char *text);

/* Turns an age such as 10m, or a date with an optional time and zone, into the log's own form. */
int filter_parse_time(char stamp[LOG_TIME_SIZE], const char *text, time_t now);
