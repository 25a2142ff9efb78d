/* Finds the documents in a request. graphql_document.c reads them. */
#include "wire/graphql.h"

#include <stdlib.h>

#include "wire/json_body.h"
#include "wire/query.h"

#define STORED "a stored GraphQL query cannot be judged: send its text"

/* Servers name a stored query by many keys, so only those of the specification pass. */
static const char *check_keys(json_t *entry)
{
    const char *key, *fault = NULL;
    json_t *value;
    json_object_foreach (entry, key, value) {
        if (strcmp(key, "query") != 0 && strcmp(key, "operationName") != 0 &&
            strcmp(key, "variables") != 0 && strcmp(key, "extensions") != 0)
            return "a GraphQL request has only query, operationName, variables and extensions";
    }
    json_t *extensions = json_object_get(entry, "extensions");
    if (json_body_member(extensions, "persistedQuery", &fault) ||
        (extensions && !json_is_object(extensions) && !json_is_null(extensions)))
        return STORED;
    return fault;
}

static const char *read_entry(struct body *body, json_t *entry)
{
    const char *text = json_body_text(json_object_get(entry, "query"));
    const char *fault = text ? check_keys(entry) : STORED;
    if (!fault)
        fault = graphql_read_document(body, reader_make(text, strlen(text)));
    body_add_json_detail(body, "variables", json_object_get(entry, "variables"));
    return fault;
}

/* Gives the parameters the form that a body has. */
static const char *read_parameters(json_t *entry, const struct http_head *request)
{
    struct reader query = query_of(request);
    if (memchr(query.data, ';', query.size))
        return "servers differ on a ';' in the URL's query";
    const char *fault = NULL;
    struct buf name = {0}, text = {0};
    while (!fault && query_next(&query, &name, &text)) {
        const char *key = buf_text(&name);
        struct reader bytes = reader_make(buf_data(&text), buf_size(&text));
        json_t *value = NULL;
        if (strcmp(key, "extensions") == 0 && bytes.size > 0)
            fault = json_body_parse(&value, bytes, JSON_DECODE_ANY);
        else
            value = json_stringn((const char *)bytes.data, bytes.size);
        bool is_repeated = json_object_get(entry, key) != NULL;
        if (json_object_set_new(entry, key, value) || is_repeated || strlen(key) != buf_size(&name))
            fault = fault ? fault : "a parameter of the URL is repeated, or is not UTF-8";
    }
    fault = name.failed || text.failed ? BODY_NO_MEMORY : fault;
    buf_free(&name);
    buf_free(&text);
    return fault;
}

static const char *read_posted(struct body *body, const struct http_head *request,
                               struct reader bytes)
{
    if (json_body_has_type(request, "application/graphql"))
        return graphql_read_document(body, bytes);
    json_t *document = NULL, *entry;
    const char *fault = json_body_read(&document, request, bytes, 0);
    if (!fault)
        fault = json_body_check_batch(document);
    for (size_t i = 0; !fault && (entry = json_body_entry(document, i)); i++)
        fault = read_entry(body, entry);
    json_decref(document);
    return fault;
}

const char *graphql_read(struct body *body, const struct http_head *request, struct reader bytes)
{
    bool is_get = strcmp(request->method, "GET") == 0;
    if (!is_get && strcmp(request->method, "POST") != 0)
        return "GraphQL comes by GET or POST";
    json_t *parameters = json_object();
    const char *fault = read_parameters(parameters, request);
    json_object_del(parameters, "operationName");
    if (!fault && is_get)
        fault = read_entry(body, parameters);
    else if (!fault && json_object_size(parameters) > 0)
        fault = "the URL of a GraphQL POST may have no parameter but operationName";
    else if (!fault)
        fault = read_posted(body, request, bytes);
    json_decref(parameters);
    return fault;
}
