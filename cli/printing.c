#include "cli/printing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/log/record.h"
#include "policy/quantity.h"
#include "sys/log.h"

json_t *take_report(struct message *reply, json_type type)
{
    const struct buf *text = &reply->payload;
    json_t *report = json_loadb((const char *)buf_data(text), buf_size(text), 0, NULL);
    message_free(reply);
    if (report && json_typeof(report) == type)
        return report;
    json_decref(report);
    log_msg("the worker's report cannot be read");
    return NULL;
}

void print_string(const json_t *string)
{
    const unsigned char *bytes = (const unsigned char *)json_string_value(string);
    for (size_t i = 0; i < json_string_length(string); i++)
        printf(bytes[i] >= ' ' && bytes[i] <= '~' ? "%c" : "\\x%02x", bytes[i]);
}

void print_member(const json_t *object, const char *key)
{
    print_string(json_object_get(object, key));
}

/* NOLINTNEXTLINE(misc-no-recursion): Jansson bounds the depth of what it parses. */
void make_printable(json_t *value)
{
    const char *key;
    json_t *member;
    json_object_foreach (value, key, member)
        make_printable(member);
    for (size_t i = 0; i < json_array_size(value); i++)
        make_printable(json_array_get(value, i));
    if (!json_is_string(value))
        return;
    struct buf text = {0};
    append_printable(&text, json_string_value(value), json_string_length(value));
    json_string_set(value, buf_text(&text));
    buf_free(&text);
}

void print_duration(json_int_t ms)
{
    struct buf text = {0};
    if (ms > 0)
        policy_format_duration(&text, (uint64_t)(ms < 1000 ? ms : ms - ms % 1000));
    fputs(ms > 0 ? buf_text(&text) : "0s", stdout);
    buf_free(&text);
}

void print_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
}

bool wants_colour(void)
{
    const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && !(refusal && *refusal) &&
           !(terminal && strcmp(terminal, "dumb") == 0);
}
