/* GraphQL over HTTP. */
#pragma once

#include "wire/body.h"

/*
 * Its actions are "queries", "mutations" and "subscriptions": the root fields of every operation
 * in the request, whichever one `operationName` picks and whatever directives say.
 */
const char *graphql_read(struct body *body, const struct http_head *request, struct reader bytes);

/* The same for one document. */
const char *graphql_read_document(struct body *body, struct reader text);
