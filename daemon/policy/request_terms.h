/*
 * What a rule says about requests. Private to policy/.
 *
 * `methods` and `paths` choose the requests that the rule matches. The other terms say what becomes
 * of those requests.
 */
#pragma once

#include "policy/path.h"
#include "wire/body.h"

enum {
    RULE_MAX_METHODS = 64,
    SPAN_MAX_PATHS = 1024,
    POINTER_SIZE = 256,
};

enum choice {
    CHOICE_UNSET,
    CHOICE_NO,
    CHOICE_YES,
};

/* Zeroed terms match every request, and need none to be read. */
struct request_terms {
    char (*methods)[HTTP_METHOD_SIZE]; /* both lists end up sorted, without repeats */
    size_t method_count;
    struct path *paths;
    size_t path_count;
    enum choice upgrade, inspect, ask;
    enum body_kind body_kind;
    json_t *body; /* the value of the key of that kind */
    bool counted; /* by one of the rule's limits */
    char *digest; /* equal for equivalent terms; NULL unless requests must be read */
};

struct document;
struct rule;

/* Setters, like those of rule.h. */
int rule_add_method(struct rule *rule, char *text, struct buf *cause);
int rule_add_path(struct rule *rule, char *text, struct buf *cause);
int rule_set_upgrade(struct rule *rule, char *text, struct buf *cause);
int rule_set_inspect(struct rule *rule, char *text, struct buf *cause);
int rule_set_ask(struct rule *rule, char *text, struct buf *cause);

/* In body_schema.c. The last appends the key and its value, as printable ASCII. */
int body_terms_read(struct request_terms *terms, enum body_kind kind, struct document *document);
int body_terms_finish(struct rule *rule, struct buf *cause);
void body_terms_describe(struct buf *out, const struct request_terms *terms);

int request_terms_finish(struct request_terms *terms, struct buf *cause);
void request_terms_release(struct request_terms *terms);

/* Whether the terms restrict requests: by `methods`, `paths`, `ask` or their bodies. */
bool request_terms_restrict(const struct request_terms *terms);
bool request_terms_match_method(const struct request_terms *terms, const char *method);
bool request_terms_match_path(const struct request_terms *terms, const struct path *path);

/* Whether some origin could take the request for one that the terms match. */
bool request_terms_resemble(const struct request_terms *terms, const char *method,
                            const struct path *path);

/* Whether `wide` matches every request that `narrow` does. */
bool request_terms_cover(const struct request_terms *wide, const struct request_terms *narrow);

/* Whether `earlier` lets pass unread each POST whose body `later` is there to judge. */
bool request_terms_shadow(const struct request_terms *earlier, const struct request_terms *later);

/* Whether `narrow` treats its requests in a way that is worth putting it before `wide`. */
bool request_terms_refine(const struct request_terms *narrow, const struct request_terms *wide);

/* Appends the methods and paths, for a digest. */
void request_terms_serialise(struct buf *out, const struct request_terms *terms);

/* Appends a phrase such as "GET, HEAD /a, /b". */
void request_terms_describe(struct buf *out, const struct request_terms *terms);
