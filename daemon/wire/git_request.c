#include "wire/git_request.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/param.h>

#include "wire/json_body.h"
#include "wire/query.h"

enum {
    LENGTH_DIGITS = 4,
    SHA1_DIGITS = 40,
    SHA256_DIGITS = 64,
    SIDEBAND_MAX_BYTES = 995,
    PATH_SIZE = 2048,
};

static const struct route {
    const char *method, *end, *rest; /* the path is REPOSITORY, `end`, and a match of `rest` */
    enum git_step step;
} routes[] = {
    {"POST", "/git-receive-pack", "", GIT_PUSH},
    {"POST", "/git-upload-pack", "", GIT_FETCH},
    {"GET", "/info/refs", "", GIT_FETCH},
    {"GET", "/info/lfs/", "*", GIT_FETCH},
    {"POST", "/info/lfs/objects/batch", "", GIT_LFS_BATCH},
    {"PUT", "/info/lfs/objects/", "[0-9a-f]*", GIT_LFS_UPLOAD},
    {"POST", "/info/lfs/", "*verify", GIT_LFS_UPLOAD},
};

/* Leaves the repository in `path`. A path with an escape or a parameter has no route. */
static const struct route *find_route(const struct http_head *request, char path[PATH_SIZE])
{
    struct reader target = path_of(request);
    if (target.size >= PATH_SIZE)
        return NULL;
    memcpy(path, target.data, target.size);
    path[target.size] = '\0';
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
        char *end = strcmp(request->method, route->method) == 0 ? strstr(path, route->end) : NULL;
        if (!end || end == path || strpbrk(end, "%;") ||
            fnmatch(route->rest, end + strlen(route->end), 0) != 0)
            continue;
        end[end - path > 5 && memcmp(end - 4, ".git", 4) == 0 ? -4 : 0] = '\0';
        return route;
    }
    return NULL;
}

enum git_step git_request_step(const struct http_head *request)
{
    char path[PATH_SIZE];
    const struct route *route = find_route(request, path);
    return route ? route->step : GIT_UNKNOWN;
}

static bool holds(struct reader text, const char *part)
{
    return memmem(text.data, text.size, part, strlen(part)) != NULL;
}

static size_t count_hex_digits(struct reader text)
{
    size_t count = 0;
    while (count < text.size && isxdigit(text.data[count]))
        count++;
    return count;
}

/* False at the flush packet, or on failure. The line comes without its newline. */
static bool next_line(struct reader *bytes, struct reader *line)
{
    char digits[LENGTH_DIGITS + 1] = "";
    struct reader length = reader_take(bytes, LENGTH_DIGITS);
    bytes->failed |= count_hex_digits(length) != LENGTH_DIGITS;
    if (bytes->failed)
        return false;
    memcpy(digits, length.data, LENGTH_DIGITS);
    size_t size = strtoul(digits, NULL, 16);
    bytes->failed |= size > 0 && size <= LENGTH_DIGITS;
    if (size <= LENGTH_DIGITS)
        return false;
    *line = reader_take(bytes, size - LENGTH_DIGITS);
    if (bytes->failed)
        return false;
    line->size -= line->data[line->size - 1] == '\n';
    return true;
}

static struct reader take_id(struct reader *line)
{
    size_t size = count_hex_digits(*line);
    struct reader id = reader_take(line, size);
    line->failed |= reader_uint(line, 1) != ' ' || (size != SHA1_DIGITS && size != SHA256_DIGITS);
    return id;
}

static bool is_no_object(struct reader id)
{
    return memcmp(id.data, "0000000000000000000000000000000000000000", SHA1_DIGITS) == 0;
}

/* Those rules of git-check-ref-format(1) that keep one name from leading to another. */
static bool is_ref(struct reader ref)
{
    for (size_t i = 0; i < ref.size; i++)
        if (ref.data[i] <= ' ' || strchr("~^:?*[\\\x7f", ref.data[i]))
            return false;
    return reader_starts_with(ref, "refs/") && ref.data[ref.size - 1] != '/' && !holds(ref, "..") &&
           !holds(ref, "//") && !holds(ref, "/.") && !holds(ref, "@{");
}

static const char *read_command(struct body *body, struct reader line)
{
    if (reader_starts_with(line, "push-cert"))
        return "a signed push cannot be judged: push without --signed";
    if (json_array_size(body->updates) == 0) {
        struct reader capabilities = line;
        line = reader_take(&capabilities, strnlen((const char *)line.data, line.size));
        body->has_sideband = holds(capabilities, "side-band");
        body->wants_report = holds(capabilities, "report-status");
    }
    struct reader old_id = take_id(&line), new_id = take_id(&line);
    if (line.failed || old_id.size != new_id.size || !is_ref(line))
        return "a command of the push is not two IDs and a valid ref";
    if (json_array_append_new(body->updates,
                              json_pack("{so so so}", "ref", body_escape(line.data, line.size),
                                        "old", body_escape(old_id.data, old_id.size), "new",
                                        body_escape(new_id.data, new_id.size))))
        return BODY_NO_MEMORY;
    return body_add_action(body, is_no_object(new_id) ? "delete" : "push", line.data, line.size);
}

/* Whatever stands between the commands and the pack counts as options, announced or not. */
static const char *read_push(struct body *body, struct reader bytes, bool is_whole)
{
    const char *fault = NULL;
    struct reader line;
    body->updates = json_array();
    is_whole &= bytes.size <= BODY_START_BYTES;
    bytes.size = MIN(bytes.size, BODY_START_BYTES);
    while (!fault && next_line(&bytes, &line))
        if (!reader_starts_with(line, "shallow "))
            fault = read_command(body, line);
    bool is_over = is_whole && bytes.size == 0;
    bool has_options = !is_over && !reader_starts_with(bytes, "PACK");
    bytes.failed |= !is_over && json_array_size(body->updates) == 0;
    while (!fault && has_options && next_line(&bytes, &line)) {
        fault = body_add_action(body, "options", line.data, line.size);
        body_add_detail(body, "option", line.data, line.size);
    }
    if (!fault && bytes.failed)
        return "the push does not begin with valid commands that end within 512 KiB";
    return fault;
}

/* The ref is the client's word alone. Judging it keeps an honest client's objects from leaving. */
static const char *read_batch(struct body *body, const struct http_head *request,
                              struct reader bytes)
{
    json_t *batch = NULL;
    const char *fault = json_body_read(&batch, request, bytes, 0);
    const char *operation = json_body_text(json_body_member(batch, "operation", &fault));
    const char *ref = json_body_text(json_object_get(json_object_get(batch, "ref"), "name"));
    if (!fault && (!operation || strcmp(operation, "download") != 0)) {
        fault = body_add_action(body, "lfs", "upload", strlen("upload"));
        if (!fault && ref && strncmp(ref, "refs/", 5) == 0)
            fault = body_add_action(body, "push", ref, strlen(ref));
    }
    json_decref(batch);
    return fault;
}

const char *git_request_read(struct body *body, const struct http_head *request,
                             struct reader bytes, bool is_whole)
{
    char path[PATH_SIZE];
    const struct route *route = find_route(request, path);
    if (!route)
        return "it is no part of a fetch or a push";
    const char *fault = body_add_action(body, "repos", path + 1, strlen(path + 1));
    if (fault)
        return fault;
    switch (route->step) {
    case GIT_PUSH:
        return read_push(body, bytes, is_whole);
    case GIT_LFS_BATCH:
        return read_batch(body, request, bytes);
    case GIT_LFS_UPLOAD:
        return body_add_action(body, "lfs", "upload", strlen("upload"));
    default:
        return request->has_body &&
                       !json_body_has_type(request, "application/x-git-upload-pack-request")
                   ? "the body's Content-Type is not that of a fetch"
                   : NULL;
    }
}

static void reject_refs(struct buf *report, json_t *refs, const char *cause)
{
    const char *ref;
    json_t *unused;
    json_object_foreach (refs, ref, unused)
        buf_printf(report, "%04zxng %s %s\n",
                   LENGTH_DIGITS + strlen("ng  \n") + strlen(ref) + strlen(cause), ref, cause);
}

void git_request_reject(struct buf *out, const struct body *body, const char *cause)
{
    struct buf report = {0};
    buf_append_text(&report, "000eunpack ok\n");
    reject_refs(&report, json_object_get(body->actions, "push"), cause);
    reject_refs(&report, json_object_get(body->actions, "delete"), cause);
    buf_append_text(&report, "0000");
    out->failed |= report.failed;
    while (body->has_sideband && buf_size(&report) > 0) {
        size_t size = MIN(buf_size(&report), SIDEBAND_MAX_BYTES);
        buf_printf(out, "%04zx\1", LENGTH_DIGITS + 1 + size);
        buf_append(out, buf_data(&report), size);
        buf_consume(&report, size);
    }
    if (body->has_sideband)
        buf_append_text(&report, "0000");
    buf_append(out, buf_data(&report), buf_size(&report));
    buf_free(&report);
}
