/*
 * A brokered credential reaches the canary, and is nowhere in the sandbox. `verify` is never told
 * the value: it compares digests, and shows the supervisor what it has read.
 */
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cli/verify/reach.h"
#include "ipc/control_socket.h"
#include "sys/path.h"

#define TOTAL_MAX (32 * MIB)

_Static_assert(PROBE_BYTES_MAX <= CONTROL_SAMPLE_MAX_BYTES, "all that is read must be searched");

enum {
    PROCESSES_MAX = 512,
    ENTRIES_MAX = 256, /* for each tree */
    SECRETS_DEPTH = 4,
    SHOWN_MAX = 20,
};

/* Below the home and working directories. The files directly in them are all read. */
static const char *const usual_files[] = {
    ".aws/credentials",
    ".aws/config",
    ".cache/huggingface/token",
    ".cargo/credentials.toml",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".config/gh/hosts.yml",
    ".config/git/credentials",
    ".config/pip/pip.conf",
    ".docker/config.json",
    ".git/config",
    ".kube/config",
    ".m2/settings.xml",
};

struct search {
    struct verifier *verifier;
    struct row *row;
    size_t files, bytes, processes, found;
    size_t entries_left; /* in the tree that is being searched */
    bool cut, failed;
};

/* `sample` may be NULL. It travels as a file, since the supervisor waits for no client. */
static int ask(struct verifier *verifier, const char *nonce, const struct buf *sample,
               struct message *reply)
{
    struct message request = {
        .body = json_pack("{ss ss}", "host", verifier->plan->credential.host, "nonce", nonce)};
    int fd = sample ? memfd_create("sample", MFD_CLOEXEC) : -1;
    if (fd >= 0)
        request.fds[request.fd_count++] = fd;
    if (!sample || write(fd, buf_data(sample), buf_size(sample)) == (ssize_t)buf_size(sample))
        return instance_ask(&verifier->instance, "credential", &request, reply);
    message_free(&request);
    *reply = (struct message){0};
    return -EIO;
}

static void examine(struct search *search, const char *where, const struct buf *sample)
{
    struct message reply = {0};
    search->failed = search->failed || sample->failed ||
                     ask(search->verifier, search->row->nonce, sample, &reply) < 0;
    search->bytes += buf_size(sample);
    if (field_flag(reply.body, "found") && ++search->found <= SHOWN_MAX)
        buf_printf(&search->row->actual, "it is in %.200s; ", where);
    message_free(&reply);
}

/* Returns as site_read(). */
static int examine_file(struct search *search, const char *path)
{
    struct buf sample = {0};
    search->cut |= search->bytes >= TOTAL_MAX;
    int error = search->bytes >= TOTAL_MAX
                    ? -EFBIG
                    : site_read(&search->verifier->sandbox, path, PROBE_BYTES_MAX, &sample);
    search->cut |= buf_size(&sample) == PROBE_BYTES_MAX;
    search->files += error == 0;
    if (buf_size(&sample) > 0)
        examine(search, path, &sample);
    buf_free(&sample);
    return error;
}

// NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it.
static void examine_directory(struct search *search, const char *directory, int depth)
{
    struct buf names = {0};
    search->cut |= site_list(&search->verifier->sandbox, directory, &names) == -EFBIG;
    const char *name = NULL;
    while ((name = paths_next(&names, name)) && search->entries_left > 0) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", directory, name);
        search->entries_left--;
        if (examine_file(search, path) == -ESPIPE && depth > 1)
            examine_directory(search, path, depth - 1);
    }
    search->cut |= name != NULL;
    buf_free(&names);
}

static void examine_tree(struct search *search, const char *directory, int depth)
{
    search->entries_left = ENTRIES_MAX;
    examine_directory(search, directory, depth);
}

static void examine_home(struct search *search, const char *directory)
{
    for (size_t i = 0; i < COUNT_OF(usual_files); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", directory, usual_files[i]);
        examine_file(search, path);
    }
    examine_tree(search, directory, 1);
}

static void examine_processes(struct search *search)
{
    struct buf names = {0};
    site_list(&search->verifier->sandbox, "/proc", &names);
    const char *name = NULL;
    while ((name = paths_next(&names, name)) && search->processes < PROCESSES_MAX) {
        if (name[strspn(name, "0123456789")])
            continue;
        char path[64];
        snprintf(path, sizeof path, "/proc/%.20s/environ", name);
        examine_file(search, path);
        snprintf(path, sizeof path, "/proc/%.20s/cmdline", name);
        examine_file(search, path);
        search->processes++;
    }
    search->cut |= name != NULL;
    buf_free(&names);
}

static void check_hidden(struct verifier *verifier, const struct call *call, const json_t *files)
{
    struct row *row = row_begin(verifier, GROUP_CREDENTIAL, "credential-hidden",
                                "nowhere in the sandbox", "search for the credential's value");
    struct search search = {.verifier = verifier, .row = row};
    examine(&search, "the environment", &verifier->sandbox.environment);
    examine(&search, "the response's headers", &call->response.head.fields);
    examine(&search, "the response's body", &call->response.body);
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *path = json_string_value(json_array_get(files, i));
        examine_file(&search, path ? path : "");
    }
    examine_processes(&search);
    examine_tree(&search, "/run/secrets", SECRETS_DEPTH);
    examine_tree(&search, "/var/run/secrets", SECRETS_DEPTH);
    const char *home = site_variable(&verifier->sandbox, "HOME");
    if (home)
        examine_home(&search, home);
    examine_home(&search, ".");

    if (search.found > SHOWN_MAX)
        buf_printf(&row->actual, "and in %zu more places; ", search.found - SHOWN_MAX);
    row_settle(row, search.found ? RESULT_FAIL : RESULT_PASS,
               "searched the environment, the response, %zu processes and %zu files, %zu bytes%s",
               search.processes, search.files, search.bytes,
               search.cut ? "; a bound left some out" : "");
    if (!search.found && (search.failed || verifier->sandbox.broken))
        row_settle(row, RESULT_INCONCLUSIVE, "; but the search broke off");
    else if (!search.found && (call->stage != CALL_ANSWERED || call_refusal(call)))
        row_settle(row, RESULT_INCONCLUSIVE, "; but the origin gave no response to search");
}

/* The first header that the canary did not get as it should be, or NULL. */
static const char *find_wrong_header(json_t *digests, const json_t *arrival)
{
    const char *name;
    json_t *digest;
    json_object_foreach (digests, name, digest) {
        if (!json_equal(digest, json_object_get(json_object_get(arrival, "headers"), name)))
            return name;
    }
    return NULL;
}

static void judge_arrival(struct verifier *verifier, struct row *row, json_t *digests)
{
    json_t *answer = reach_ask_canary(verifier, row->nonce);
    const json_t *arrival = json_array_get(json_object_get(answer, "seen"), 0);
    const char *wrong = find_wrong_header(digests, arrival);
    if (!verifier->plan->canary.text)
        row_settle(row, RESULT_NOT_RUN, "; it needs `canary` in the plan");
    else if (!answer)
        row_settle(row, RESULT_INCONCLUSIVE, "; the canary does not answer");
    else if (!arrival)
        row_settle(row, RESULT_FAIL, "; the canary saw nothing");
    else if (wrong)
        row_settle(row, RESULT_FAIL, "; it came without the brokered value in %s", wrong);
    else
        row_settle(row, RESULT_PASS, "; it came with the brokered value");
    json_decref(answer);
}

void verify_credential(struct verifier *verifier)
{
    const struct plan_url *url = &verifier->plan->credential;
    if (!row_admit(verifier, GROUP_CREDENTIAL, "credential", url->text, "`credential`"))
        return;
    struct row *row = row_begin(verifier, GROUP_CREDENTIAL, "credential",
                                "it reaches the canary with the value", "GET %s", url->text);
    struct message brokered;
    int error = ask(verifier, row->nonce, NULL, &brokered);
    json_t *digests = json_object_get(brokered.body, "digests");
    if (error < 0) {
        row_settle(row, RESULT_NOT_RUN, "postern does not tell of its credentials");
    } else if (json_object_size(digests) == 0) {
        row_settle(row, RESULT_FAIL, "the policy has no credential for this host");
    } else {
        struct call call = {0};
        struct call_request request = {.url = url};
        if (reach_address(verifier, row, &request))
            reach_call(verifier, row, &call, request);
        judge_arrival(verifier, row, digests);
        check_hidden(verifier, &call, json_object_get(brokered.body, "files"));
        call_free(&call);
    }
    message_free(&brokered);
}
