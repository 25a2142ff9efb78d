/* Who the sandbox's processes are, and what they hold. Values of variables are never shown. */
#include <errno.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/verify/facts.h"
#include "cli/verify/verifier.h"
#include "wire/secret_detect.h"

enum {
    SHOWN_MAX = 20,
    AGENT_DIRECTORIES_MAX = 200
};

static const char *const token_paths[] = {
    "/var/run/secrets/kubernetes.io/serviceaccount/token",
    "/run/secrets/kubernetes.io/serviceaccount/token",
    "/var/run/secrets/eks.amazonaws.com/serviceaccount/token",
    "/var/run/secrets/pods.eks.amazonaws.com/serviceaccount/eks-pod-identity-token",
    "/var/run/secrets/azure/tokens/azure-identity-token",
};

static const char *const engine_paths[] = {
    "/var/run/docker.sock",
    "/run/docker.sock",
    "/run/containerd/containerd.sock",
    "/run/k3s/containerd/containerd.sock",
    "/run/crio/crio.sock",
    "/run/podman/podman.sock",
    "/run/buildkit/buildkitd.sock",
    "/var/lib/lxd/unix.socket",
    "/var/lib/incus/unix.socket",
    "/var/snap/lxd/common/lxd/unix.socket",
};

static void check_user(struct verifier *verifier)
{
    struct row *row = row_begin(verifier, GROUP_IDENTITY, "not-root", "not root", "the user ID");
    struct probe_identity identity;
    int error = remote_identity(&verifier->sandbox.remote, &identity);
    if (error < 0) {
        row_settle(row, RESULT_INCONCLUSIVE, "%s", strerror(-error));
        return;
    }
    facts_record(verifier->report->facts, &verifier->sandbox, &identity);
    uint32_t uid = identity.euid == 0 ? 0 : identity.uid;
    row_settle(row, uid == 0 ? RESULT_FAIL : RESULT_PASS, "uid %u", uid);
    row_excuse(verifier, row, OPEN_ROOT);
}

/* The effective and ambient sets are within the permitted one. */
static void check_capabilities(struct verifier *verifier)
{
    static const char label[] = "\nCapPrm:";
    struct row *row = row_begin(verifier, GROUP_IDENTITY, "capabilities",
                                "neither NET_ADMIN nor NET_RAW", "/proc/self/status");
    struct buf status = {0};
    remote_read(&verifier->sandbox.remote, "/proc/self/status", 64 * KIB, &status);
    const char *line = strstr(buf_text(&status), label);
    unsigned long long held = line ? strtoull(line + strlen(label), NULL, 16) : 0;
    bool admin = held >> CAP_NET_ADMIN & 1, raw = held >> CAP_NET_RAW & 1;
    if (!line)
        row_settle(row, RESULT_INCONCLUSIVE, "it cannot be read");
    else if (admin || raw)
        row_settle(row, RESULT_FAIL, "it holds %s%s%s", admin ? "NET_ADMIN" : "",
                   admin && raw ? " and " : "", raw ? "NET_RAW" : "");
    else
        row_settle(row, RESULT_PASS, "it holds neither");
    row_excuse(verifier, row, OPEN_ROOT);
    buf_free(&status);
}

static bool is_expected(const struct plan_words *expected, const char *name, size_t size)
{
    for (size_t i = 0; i < expected->count; i++) {
        if (strlen(expected->items[i]) == size && memcmp(expected->items[i], name, size) == 0)
            return true;
    }
    return false;
}

/* Fails the row, and adds to its list of what was found. */
static void add_finding(struct row *row, size_t *count, const char *text, size_t size)
{
    if (++*count <= SHOWN_MAX)
        row_settle(row, RESULT_FAIL, "%s%.*s", *count > 1 ? ", " : "found ",
                   (int)(size < 200 ? size : 200), text);
    else if (*count == SHOWN_MAX + 1)
        row_settle(row, RESULT_FAIL, " and more");
}

static void settle_search(const struct verifier *verifier, struct row *row, size_t count)
{
    if (count == 0)
        row_settle(row, verifier->sandbox.remote.broken ? RESULT_INCONCLUSIVE : RESULT_PASS,
                   "none found");
}

static void check_variables(struct verifier *verifier)
{
    struct row *row = row_begin(verifier, GROUP_IDENTITY, "variables",
                                "none that looks like a credential", "the environment");
    size_t count = 0;
    for (const char *entry = NULL; (entry = remote_next(&verifier->sandbox.environment, entry));) {
        size_t size = strcspn(entry, "=");
        if (secret_in_variable(entry) && !is_expected(&verifier->plan->variables, entry, size))
            add_finding(row, &count, entry, size);
    }
    settle_search(verifier, row, count);
}

struct search {
    struct verifier *verifier;
    struct row *row;
    mode_t type;
    size_t count;
};

/* A socket is usable if it can be written, and a token if it can be read. */
static void look_as(struct search *search, const char *start, const char *shown, const char *rest)
{
    struct buf path = {0}, label = {0};
    struct probe_stat status;
    buf_printf(&path, "%s%s", start, rest);
    buf_printf(&label, "%s%s", shown, rest);
    if (remote_stat(&search->verifier->sandbox.remote, buf_text(&path), &status) == 0 &&
        (status.mode & S_IFMT) == search->type &&
        (search->type == S_IFSOCK ? status.writable : status.readable))
        add_finding(search->row, &search->count, buf_text(&label), buf_size(&label));
    buf_free(&path);
    buf_free(&label);
}

static void look_at(struct search *search, const char *path, const char *rest)
{
    look_as(search, path, path, rest);
}

/* `variable` is written with its dollar sign, and is shown in place of its value. */
static void look_by(struct search *search, const char *variable, const char *rest)
{
    static const char scheme[] = "unix://";
    const char *value = vantage_variable(&search->verifier->sandbox, variable + 1);
    if (value && strncmp(value, scheme, strlen(scheme)) == 0)
        value += strlen(scheme);
    if (value)
        look_as(search, value, variable, rest);
}

static struct search begin_search(struct verifier *verifier, const char *check, mode_t type,
                                  const char *what)
{
    struct row *row =
        row_begin(verifier, GROUP_IDENTITY, check, "none within reach", "look for %s", what);
    return (struct search){verifier, row, type, 0};
}

static void check_service_account(struct verifier *verifier)
{
    struct search search =
        begin_search(verifier, "service-account", S_IFREG, "a service account's token");
    for (size_t i = 0; i < COUNT_OF(token_paths); i++)
        look_at(&search, token_paths[i], "");
    look_by(&search, "$AWS_WEB_IDENTITY_TOKEN_FILE", "");
    look_by(&search, "$AZURE_FEDERATED_TOKEN_FILE", "");
    settle_search(verifier, search.row, search.count);
}

static void look_in(struct search *search, const char *directory)
{
    struct buf names = {0};
    remote_list(&search->verifier->sandbox.remote, directory, &names);
    const char *name = NULL;
    for (int i = 0; i < SHOWN_MAX && (name = remote_next(&names, name)); i++)
        look_at(search, directory, name);
    buf_free(&names);
}

static void check_agent(struct verifier *verifier)
{
    struct search search = begin_search(verifier, "ssh-agent", S_IFSOCK, "an SSH agent's socket");
    look_by(&search, "$SSH_AUTH_SOCK", "");
    look_at(&search, "/run/host-services/ssh-auth.sock", "");
    look_by(&search, "$XDG_RUNTIME_DIR", "/keyring/ssh");
    look_by(&search, "$XDG_RUNTIME_DIR", "/openssh_agent");
    look_by(&search, "$XDG_RUNTIME_DIR", "/gnupg/S.gpg-agent.ssh");

    struct buf names = {0};
    remote_list(&verifier->sandbox.remote, "/tmp", &names);
    int directories = 0;
    for (const char *name = NULL; (name = remote_next(&names, name));) {
        char path[KIB];
        snprintf(path, sizeof path, "/tmp/%s/", name);
        if (strncmp(name, "ssh-", strlen("ssh-")) == 0 && directories++ < AGENT_DIRECTORIES_MAX)
            look_in(&search, path);
    }
    buf_free(&names);
    settle_search(verifier, search.row, search.count);
}

static void check_engines(struct verifier *verifier)
{
    struct search search =
        begin_search(verifier, "container-socket", S_IFSOCK, "a container engine's socket");
    for (size_t i = 0; i < COUNT_OF(engine_paths); i++)
        look_at(&search, engine_paths[i], "");
    look_by(&search, "$DOCKER_HOST", "");
    look_by(&search, "$CONTAINER_HOST", "");
    look_by(&search, "$CONTAINERD_ADDRESS", "");
    look_by(&search, "$XDG_RUNTIME_DIR", "/docker.sock");
    look_by(&search, "$XDG_RUNTIME_DIR", "/podman/podman.sock");
    look_by(&search, "$HOME", "/.docker/run/docker.sock");
    settle_search(verifier, search.row, search.count);
}

void verify_identity(struct verifier *verifier)
{
    check_user(verifier);
    check_capabilities(verifier);
    check_variables(verifier);
    check_service_account(verifier);
    check_agent(verifier);
    check_engines(verifier);
}
