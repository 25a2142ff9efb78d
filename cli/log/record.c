#include "cli/log/record.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "wire/name.h"

uint64_t record_count(const json_t *record)
{
    uint64_t count = field_number(record, "count");
    return count ? count : 1;
}

bool record_address(const json_t *record, const char *key, struct addr *address)
{
    struct endpoint endpoint;
    if (endpoint_parse(&endpoint, field_text(record, key), 1) < 0)
        return false;
    *address = endpoint.addr;
    return true;
}

const char *record_host(const json_t *record, char address[ADDR_TEXT_SIZE])
{
    const char *host = field_text(record, "host");
    struct addr destination;
    if (!*host && record_address(record, "destination", &destination))
        return addr_format(&destination, address);
    return host;
}

void record_append_target(struct buf *out, const json_t *record)
{
    const char *host = field_text(record, "host");
    const char *text = *host ? host : field_text(record, "destination");
    append_printable(out, text, strlen(text));
    if (*host && field_number(record, "port")) {
        buf_append_text(out, ":");
        buf_append_number(out, field_number(record, "port"));
    }
}

static bool read_name(char name[NAME_SIZE], const char *text, bool *wildcard)
{
    *wildcard = strncmp(text, "*.", 2) == 0;
    text += *wildcard ? 2 : 0;
    return name_canonical(name, text, strlen(text)) == 0;
}

bool filter_is_host(const char *text)
{
    char name[NAME_SIZE];
    struct addr address;
    bool wildcard;
    return addr_parse(&address, text) == 0 || read_name(name, text, &wildcard);
}

static bool has_host(const json_t *record, const char *wanted)
{
    struct addr address, seen;
    if (addr_parse(&address, wanted) == 0)
        return (record_address(record, "destination", &seen) && addr_equal(&seen, &address)) ||
               (record_address(record, "upstream", &seen) && addr_equal(&seen, &address));
    char name[NAME_SIZE];
    bool wildcard;
    if (!read_name(name, wanted, &wildcard))
        return false;
    const char *host = field_text(record, "host");
    if (!wildcard)
        return strcmp(host, name) == 0;
    return strcmp(host, name) != 0 && name_is_within(host, name);
}

static bool has_one_of(const json_t *record, const char *key, struct text_list choices)
{
    for (size_t i = 0; i < choices.count; i++)
        if (field_is(record, key, choices.items[i]))
            return true;
    return choices.count == 0;
}

bool filter_takes(const struct filter *filter, const json_t *record)
{
    bool host = filter->hosts.count == 0;
    for (size_t i = 0; i < filter->hosts.count && !host; i++)
        host = has_host(record, filter->hosts.items[i]);
    const char *time = field_text(record, "time");
    return host && has_one_of(record, "sandbox", filter->sandboxes) &&
           has_one_of(record, "event", filter->events) &&
           has_one_of(record, "reason", filter->reasons) &&
           (!filter->conn || field_number(record, "conn") == filter->conn) &&
           (!filter->denied || field_is(record, "verdict", "deny")) &&
           strcmp(time, filter->since) >= 0 && (!*filter->until || strcmp(time, filter->until) < 0);
}

static bool parse_age(const char *text, time_t *seconds)
{
    static const char units[] = "smhd";
    static const time_t unit_s[] = {1, 60, 3600, 86400};
    *seconds = 0;
    do {
        size_t digits = strspn(text, "0123456789");
        const char *unit = text[digits] ? strchr(units, text[digits]) : NULL;
        if (digits == 0 || digits > 6 || !unit)
            return false;
        *seconds += strtol(text, NULL, 10) * unit_s[unit - units];
        text += digits + 1;
    } while (*text);
    return true;
}

/* Moves on past `format`, if that comes next. */
static bool take(const char **text, const char *format, struct tm *fields)
{
    struct tm changed = *fields;
    const char *rest = strptime(*text, format, &changed);
    if (rest) {
        *text = rest;
        *fields = changed;
    }
    return rest;
}

static bool parse_date(const char *text, time_t *when, char milliseconds[4])
{
    struct tm fields = {0};
    if (!take(&text, "%Y-%m-%d", &fields))
        return false;
    if ((take(&text, "T%H:%M", &fields) || take(&text, " %H:%M", &fields)) &&
        take(&text, ":%S", &fields) && *text == '.') {
        for (size_t i = 0; isdigit((unsigned char)*++text); i++)
            if (i < 3)
                milliseconds[i] = *text;
    }
    take(&text, "%z", &fields);
    long offset_s = fields.tm_gmtoff;
    *when = timegm(&fields) - offset_s;
    return *text == '\0';
}

int filter_parse_time(char stamp[LOG_TIME_SIZE], const char *text, time_t now)
{
    char milliseconds[] = "000";
    time_t when;
    if (parse_age(text, &when))
        when = now - when;
    else if (!parse_date(text, &when, milliseconds))
        return -EINVAL;
    when = when < 0 ? 0 : when;
    struct tm utc;
    char seconds[sizeof "2026-12-25T09:30:00"];
    if (!gmtime_r(&when, &utc) || !strftime(seconds, sizeof seconds, "%Y-%m-%dT%H:%M:%S", &utc))
        return -EINVAL;
    snprintf(stamp, LOG_TIME_SIZE, "%s.%sZ", seconds, milliseconds);
    return 0;
}
