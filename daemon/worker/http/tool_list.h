/*
 * Leaves the tools that a rule does not list out of an MCP server's answers, so that a model does
 * not plan with them. Calls are judged on their own, so an answer that cannot be read passes.
 *
 *   the response, or the echo's copy of it --> filter --> *exchange->reply
 */
#pragma once

#include "worker/http/exchange.h"

/* Before a request is sent, and after echo_prepare(). It does nothing for most. */
int tool_list_prepare(struct exchange *exchange);
void tool_list_advance(struct exchange *exchange);
size_t tool_list_memory(const struct tool_list *list);
void tool_list_free(struct exchange *exchange);
