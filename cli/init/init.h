/* `postern init`: sources.c finds the URLs that the project's tools use, and draft.c the rules. */
#pragma once

#include <jansson.h>

#include "base/buf.h"

struct source {
    const char *tool, *url;
    const char *file; /* the project's own, if that chose the URL; otherwise NULL */
};

typedef void source_visitor(void *context, const struct source *source);

/* A NULL `url` means that the project uses the tool, and that the tool named nothing. */
void sources_search(const char *project, source_visitor *visit, void *context);

/*
 * tools.c. The first makes "/" the working directory, and takes out of this process's environment
 * whatever could make a tool run the project's code. The second appends a tool's output.
 */
int tools_prepare(const char *project);
int tools_ask(const char *const *argv, struct buf *output);

/* `draft` is an object that only these two read. */
void draft_add(void *draft, const struct source *source);
void draft_write(struct buf *out, const json_t *draft);
