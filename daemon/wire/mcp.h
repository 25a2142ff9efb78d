/* The Model Context Protocol, over Streamable HTTP. */
#pragma once

#include "wire/body.h"

/* Its actions are the "tools" that are called. */
const char *mcp_read(struct body *body, const struct http_head *request, struct reader bytes);

/* Appends a JSON-RPC error for each of the body's requests. */
void mcp_reject(struct buf *out, const struct body *body, const char *cause);

/*
 * Appends a reply, or one line of an event stream, less the tools that are not to be listed. What
 * is no list of tools is appended as it is.
 */
typedef bool mcp_lister(const char *tool, const void *context);
void mcp_filter(struct buf *out, struct reader reply, mcp_lister *is_listed, const void *context);
