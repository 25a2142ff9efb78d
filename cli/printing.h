/* Printing. What comes from the worker is trusted less than the operator's terminal. */
#pragma once

#include <jansson.h>

#include "ipc/channel.h"

/* Frees `reply`, and returns the report in its payload; NULL after saying that there is none. */
json_t *take_report(struct message *reply, json_type type);

/*
 * Prints a string; nothing for any other value. The worker has escaped the workload's text, so a
 * backslash is left alone, but a byte that is not printable ASCII still becomes \xNN.
 */
void print_string(const json_t *string);
void print_member(const json_t *object, const char *key);

/* Escapes every string within `value` in that way, in place. */
void make_printable(json_t *value);

/* As a policy spells it, and to the second unless it is less. */
void print_duration(json_int_t ms);

/* In ASCII, with a newline. */
void print_json(const json_t *value);

/* Whether standard output is a terminal, and neither NO_COLOR nor TERM objects. */
bool wants_colour(void);
