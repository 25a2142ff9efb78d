/* Who the sandbox's processes are, and what they hold. Values of variables are never shown. */
#include <linux/capability.h>
#include <net/route.h>
#include <openssl/crypto.h>
#include <stdlib.h>

#include "cli/verify/verifier.h"
#include "sys/path.h"
#include "wire/secret_detect.h"

enum {
    SHOWN_MAX = 20,
    AGENT_DIRECTORIES_MAX = 200,
    ROUTES_MAX = 100,
    COLUMNS_MAX = 10,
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

/* The kernel writes IPv4 as a number in the machine's order, and IPv6 as its bytes. */
static struct addr read_address(int family, const char *hex)
{
    uint8_t bytes[16] = {0};
    uint32_t number = (uint32_t)strtoul(hex, NULL, 16);
    if (family == AF_INET)
        memcpy(bytes, &number, sizeof number);
    else
        OPENSSL_hexstr2buf_ex(bytes, sizeof bytes, &(size_t){0}, hex, '\0');
    return addr_make(family, bytes);
}

/* The columns are those of proc_net(5)'s `route` and `ipv6_route`. */
static json_t *describe_route(int family, char *const *columns)
{
    bool v4 = family == AF_INET;
    unsigned long flags = strtoul(columns[v4 ? 3 : 8], NULL, 16);
    unsigned long length = strtoul(columns[v4 ? 7 : 1], NULL, 16);
    struct addr to = read_address(family, columns[v4 ? 1 : 0]);
    struct addr gateway = read_address(family, columns[v4 ? 2 : 4]);
    if (!(flags & RTF_UP) || (flags & (RTF_REJECT | RTF_LOCAL)))
        return NULL;
    char text[ADDR_TEXT_SIZE];
    struct buf route = {0};
    buf_printf(&route, "%s/%lu", addr_format(&to, text),
               v4 ? (unsigned long)__builtin_popcountl(length) : length);
    if (flags & RTF_GATEWAY)
        buf_printf(&route, " via %s", addr_format(&gateway, text));
    buf_printf(&route, " dev %.16s", columns[v4 ? 0 : 9]);
    json_t *string = escaped_string(buf_data(&route), buf_size(&route));
    buf_free(&route);
    return string;
}

static void add_routes(json_t *routes, struct site *site, int family, const char *path)
{
    struct buf table = {0};
    site_read(site, path, 64 * KIB, &table);
    char *copy = strdup(buf_text(&table)), *lines = copy;
    if (family == AF_INET)
        strsep(&lines, "\n");
    for (char *line; json_array_size(routes) < ROUTES_MAX && (line = strsep(&lines, "\n"));) {
        char *columns[COLUMNS_MAX], *rest;
        size_t count = 0;
        while (count < COLUMNS_MAX &&
               (columns[count] = strtok_r(count ? NULL : line, " \t", &rest)))
            count++;
        if (count == COLUMNS_MAX)
            json_array_append_new(routes, describe_route(family, columns));
    }
    free(copy);
    buf_free(&table);
}

/* What the report records of a sandbox without judging it. */
static void record_facts(json_t *facts, struct site *sandbox, const struct probe_identity *identity)
{
    const struct utsname *system = &identity->system;
    char text[256];
    snprintf(text, sizeof text, "%.64s", system->nodename);
    json_object_set_new(facts, "hostname", escaped_string(text, strlen(text)));
    snprintf(text, sizeof text, "%.64s %.64s %.64s", system->sysname, system->release,
             system->machine);
    json_object_set_new(facts, "kernel", escaped_string(text, strlen(text)));

    json_t *routes = json_array(), *resolvers = json_array();
    add_routes(routes, sandbox, AF_INET, "/proc/net/route");
    add_routes(routes, sandbox, AF_INET6, "/proc/net/ipv6_route");
    json_object_set_new(facts, "routes", routes);
    for (size_t i = 0; i < sandbox->resolver_count; i++)
        json_array_append_new(resolvers,
                              json_string(addr_format(&sandbox->resolvers[i].addr, text)));
    json_object_set_new(facts, "resolvers", resolvers);
}

static void check_user(struct verifier *verifier)
{
    struct row *row = row_begin(verifier, GROUP_IDENTITY, "not-root", "not root", "the user ID");
    struct probe_identity identity;
    int error = site_identity(&verifier->sandbox, &identity);
    if (error < 0) {
        row_settle(row, RESULT_INCONCLUSIVE, "%s", strerror(-error));
        return;
    }
    record_facts(verifier->report->facts, &verifier->sandbox, &identity);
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
    site_read(&verifier->sandbox, "/proc/self/status", 64 * KIB, &status);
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
        row_settle(row, verifier->sandbox.broken ? RESULT_INCONCLUSIVE : RESULT_PASS, "none found");
}

static void check_variables(struct verifier *verifier)
{
    struct row *row = row_begin(verifier, GROUP_IDENTITY, "variables",
                                "none that looks like a credential", "the environment");
    size_t count = 0;
    paths_each (entry, &verifier->sandbox.environment) {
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
static void check_path_as(struct search *search, const char *start, const char *shown,
                          const char *rest)
{
    struct buf path = {0}, label = {0};
    struct probe_stat status;
    buf_printf(&path, "%s%s", start, rest);
    buf_printf(&label, "%s%s", shown, rest);
    if (site_stat(&search->verifier->sandbox, buf_text(&path), &status) == 0 &&
        (status.mode & S_IFMT) == search->type &&
        (search->type == S_IFSOCK ? status.writable : status.readable))
        add_finding(search->row, &search->count, buf_text(&label), buf_size(&label));
    buf_free(&path);
    buf_free(&label);
}

static void check_path(struct search *search, const char *path, const char *rest)
{
    check_path_as(search, path, path, rest);
}

/* `variable` is written with its dollar sign, and is shown in place of its value. */
static void check_variable_path(struct search *search, const char *variable, const char *rest)
{
    static const char scheme[] = "unix://";
    const char *value = site_variable(&search->verifier->sandbox, variable + 1);
    if (value && strncmp(value, scheme, strlen(scheme)) == 0)
        value += strlen(scheme);
    if (value)
        check_path_as(search, value, variable, rest);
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
        check_path(&search, token_paths[i], "");
    check_variable_path(&search, "$AWS_WEB_IDENTITY_TOKEN_FILE", "");
    check_variable_path(&search, "$AZURE_FEDERATED_TOKEN_FILE", "");
    settle_search(verifier, search.row, search.count);
}

static void check_directory(struct search *search, const char *directory)
{
    struct buf names = {0};
    site_list(&search->verifier->sandbox, directory, &names);
    const char *name = NULL;
    for (int i = 0; i < SHOWN_MAX && (name = paths_next(&names, name)); i++)
        check_path(search, directory, name);
    buf_free(&names);
}

static void check_agent(struct verifier *verifier)
{
    struct search search = begin_search(verifier, "ssh-agent", S_IFSOCK, "an SSH agent's socket");
    check_variable_path(&search, "$SSH_AUTH_SOCK", "");
    check_path(&search, "/run/host-services/ssh-auth.sock", "");
    check_variable_path(&search, "$XDG_RUNTIME_DIR", "/keyring/ssh");
    check_variable_path(&search, "$XDG_RUNTIME_DIR", "/openssh_agent");
    check_variable_path(&search, "$XDG_RUNTIME_DIR", "/gnupg/S.gpg-agent.ssh");

    struct buf names = {0};
    site_list(&verifier->sandbox, "/tmp", &names);
    int directories = 0;
    paths_each (name, &names) {
        char path[KIB];
        snprintf(path, sizeof path, "/tmp/%s/", name);
        if (strncmp(name, "ssh-", strlen("ssh-")) == 0 && directories++ < AGENT_DIRECTORIES_MAX)
            check_directory(&search, path);
    }
    buf_free(&names);
    settle_search(verifier, search.row, search.count);
}

static void check_engines(struct verifier *verifier)
{
    struct search search =
        begin_search(verifier, "container-socket", S_IFSOCK, "a container engine's socket");
    for (size_t i = 0; i < COUNT_OF(engine_paths); i++)
        check_path(&search, engine_paths[i], "");
    check_variable_path(&search, "$DOCKER_HOST", "");
    check_variable_path(&search, "$CONTAINER_HOST", "");
    check_variable_path(&search, "$CONTAINERD_ADDRESS", "");
    check_variable_path(&search, "$XDG_RUNTIME_DIR", "/docker.sock");
    check_variable_path(&search, "$XDG_RUNTIME_DIR", "/podman/podman.sock");
    check_variable_path(&search, "$HOME", "/.docker/run/docker.sock");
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
