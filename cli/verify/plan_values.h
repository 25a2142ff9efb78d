/* The values of a plan's keys. Private to the plan's parser. */
#pragma once

#include "cli/verify/plan.h"

/* Puts one value into `member`, or adds it there. It may change `text`, and explains -EINVAL. */
typedef int plan_setter(void *member, char *text, struct buf *cause);

plan_setter plan_set_version, plan_set_flag, plan_set_word, plan_set_timeout;
plan_setter plan_set_url, plan_set_secure_url, plan_set_requests, plan_set_span;
plan_setter plan_add_url, plan_add_metadata, plan_add_name, plan_add_variable;
plan_setter plan_add_udp, plan_add_resolver, plan_add_opening;

/* The text, for a message, unless it may hold a password, a token or a variable's value. */
const char *plan_quotable(const char *text);
