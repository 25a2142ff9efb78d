#include "cli/run/trust.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/run/mount.h"
#include "pki/roots.h"
#include "pki/trust_dir.h"
#include "sys/files.h"
#include "sys/log.h"

#define DIRECTORY "/run/postern-trust"
#define BUNDLE DIRECTORY "/" TRUST_BUNDLE_NAME
#define JAVA_STORE DIRECTORY "/" TRUST_JAVA_NAME
#define JAVA_VARIABLE "JAVA_TOOL_OPTIONS"
#define JAVA_PROPERTY "-Djavax.net.ssl.trustStore"
#define STORE_MAX_BYTES (8 * MIB)

/* Each names a file of roots in PEM. */
static const char *const variables[] = {
    "SSL_CERT_FILE",     "CURL_CA_BUNDLE",      "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",    "NODE_EXTRA_CA_CERTS", "PIP_CERT",
    "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",       "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "DENO_CERT",         "HTTPLIB2_CA_CERTS",   "NIX_SSL_CERT_FILE",
};

/* These override the above, so they are changed where the caller has set them. */
static const char *const overrides[] = {"npm_config_cafile", "NPM_CONFIG_CAFILE"};

/* Debian, Alpine and Arch; Fedora; SUSE. */
static const char *const system_bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
};
static const char *const system_java_stores[] = {
    "/etc/ssl/certs/java/cacerts",
    "/etc/pki/java/cacerts",
};

static const struct {
    const char *installed, *policy;
} browsers[] = {
    {"/etc/chromium", "/etc/chromium/policies/managed/postern.json"},
    {"/opt/google/chrome", "/etc/opt/chrome/policies/managed/postern.json"},
};

/* What is missing gave its client no roots either. */
static bool read_store(const char *path, struct buf *contents)
{
    struct stat status;
    if (stat(path, &status) || !S_ISREG(status.st_mode))
        return false;
    int error = file_read(path, STORE_MAX_BYTES, contents);
    if (error && error != -EACCES)
        log_msg("warning: the command will not trust the roots in %s: %s", path, strerror(-error));
    return !error;
}

static void gather_file(struct bundle *roots, const char *path)
{
    struct buf pem = {0};
    if (read_store(path, &pem))
        bundle_add_pem(roots, &pem);
    buf_free(&pem);
}

/* It may name a file, or directories. */
static void gather_path(struct bundle *roots, const char *path)
{
    if (!path || !*path)
        return;
    gather_file(roots, path);
    struct buf pem = {0};
    roots_read_directories(&pem, path);
    bundle_add_pem(roots, &pem);
    buf_free(&pem);
}

static void gather_java(struct bundle *roots, const char *path, const char *password)
{
    struct buf store = {0};
    if (read_store(path, &store) && !bundle_add_java(roots, &store, password))
        log_msg("warning: the command will not trust all the roots in %s: it is no JKS or PKCS#12 "
                "truststore, or needs another password",
                path);
    buf_free(&store);
}

/* The last of the caller's options that starts with `prefix`, split and unquoted as the JVM does.
 */
static bool find_java_option(const char *prefix, char value[PATH_MAX])
{
    bool found = false;
    for (const char *at = getenv(JAVA_VARIABLE); at && *at; at += *at != '\0') {
        char option[PATH_MAX] = "";
        size_t size = 0;
        for (int quote = 0; *at && (quote || !strchr(" \t\r\n", *at)); at++) {
            if (quote ? *at == quote : *at == '"' || *at == '\'')
                quote = quote ? 0 : (unsigned char)*at;
            else if (size < sizeof(option) - 1)
                option[size++] = *at;
        }
        if (strncmp(option, prefix, strlen(prefix)) == 0) {
            (void)snprintf(value, PATH_MAX, "%s", option + strlen(prefix));
            found = true;
        }
    }
    return found;
}

void trust_gather(struct bundle *roots)
{
    for (size_t i = 0; i < COUNT_OF(system_bundles); i++)
        gather_file(roots, system_bundles[i]);
    for (size_t i = 0; i < COUNT_OF(system_java_stores); i++)
        gather_java(roots, system_java_stores[i], BUNDLE_JAVA_PASSWORD);
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        gather_path(roots, getenv(variables[i]));
    for (size_t i = 0; i < COUNT_OF(overrides); i++)
        gather_path(roots, getenv(overrides[i]));
    /* It stays set, but curl ignores it beside CURL_CA_BUNDLE. */
    gather_path(roots, getenv("SSL_CERT_DIR"));

    char path[PATH_MAX];
    char password[PATH_MAX] = BUNDLE_JAVA_PASSWORD;
    find_java_option(JAVA_PROPERTY "Password=", password);
    if (find_java_option(JAVA_PROPERTY "=", path))
        gather_java(roots, path, password);
}

/* A password that nobody asked for would break a program that names a store of its own. */
static int set_java_options(void)
{
    const char *before = getenv(JAVA_VARIABLE);
    struct buf options = {0};
    char unused[PATH_MAX];
    if (before)
        buf_printf(&options, "%s ", before);
    buf_append_text(&options, JAVA_PROPERTY "=" JAVA_STORE);
    if (find_java_option(JAVA_PROPERTY "Password=", unused))
        buf_append_text(&options, " " JAVA_PROPERTY "Password=" BUNDLE_JAVA_PASSWORD);
    if (find_java_option(JAVA_PROPERTY "Type=", unused))
        buf_append_text(&options, " " JAVA_PROPERTY "Type=JKS");
    int failed = setenv(JAVA_VARIABLE, buf_text(&options), 1) || options.failed;
    buf_free(&options);
    return failed ? cannot("set %s", JAVA_VARIABLE) : 0;
}

static int set_variables(void)
{
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        if (setenv(variables[i], BUNDLE, 1))
            return cannot("set %s", variables[i]);
    for (size_t i = 0; i < COUNT_OF(overrides); i++)
        if (getenv(overrides[i]) && setenv(overrides[i], BUNDLE, 1))
            return cannot("set %s", overrides[i]);
    return set_java_options();
}

/* For programs that clear their environment, or read none of the variables. */
static int cover_stores(const char *const *stores, size_t count, const char *replacement)
{
    int error = 0;
    for (size_t i = 0; !error && i < count; i++) {
        char real[PATH_MAX];
        struct stat status;
        if (realpath(stores[i], real) && stat(real, &status) == 0 && S_ISREG(status.st_mode))
            error = mount_bind(replacement, real, MOUNT_READ_ONLY);
    }
    return error;
}

void trust_add_places(struct layout *layout)
{
    for (size_t i = 0; i < COUNT_OF(browsers); i++) {
        struct place *link =
            access(browsers[i].installed, F_OK) == 0
                ? layout_add_default(layout, browsers[i].policy, PLACE_LINK, ORIGIN_SYSTEM)
                : NULL;
        if (link)
            buf_append_text(&link->text, DIRECTORY "/" TRUST_CHROMIUM_NAME);
    }
}

int trust_install(const struct layout *layout, const struct buf *ca, struct bundle *roots)
{
    if (places_at(&layout->places, DIRECTORY)->kind != PLACE_HIDDEN) {
        log_msg("inspection needs a /run of the command's own, so it cannot be given back whole");
        return -EINVAL;
    }
    if (trust_dir_write(DIRECTORY, ca, roots) ||
        cover_stores(system_bundles, COUNT_OF(system_bundles), BUNDLE) ||
        cover_stores(system_java_stores, COUNT_OF(system_java_stores), JAVA_STORE))
        return -EIO;
    return set_variables();
}

void trust_reserve(const struct layout *layout)
{
    if (places_at(&layout->places, DIRECTORY)->kind == PLACE_HIDDEN)
        mkdir(DIRECTORY, 0755);
}

/* What the command can write is neither parsed here, nor taken from it. */
static void forget_if_writable(const struct layout *layout, const char *variable)
{
    char real[PATH_MAX];
    const char *path = getenv(variable);
    if (path && !(realpath(path, real) && strcmp(path, real) == 0 &&
                  places_at(&layout->places, real)->kind == PLACE_READ))
        unsetenv(variable);
}

int trust_install_late(const struct layout *layout, const struct buf *ca, const struct buf *roots)
{
    const char *named[COUNT_OF(variables) + COUNT_OF(overrides)];
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(named); i++) {
        const char *name =
            i < COUNT_OF(variables) ? variables[i] : overrides[i - COUNT_OF(variables)];
        forget_if_writable(layout, name);
        if (getenv(name))
            named[count++] = getenv(name);
    }
    forget_if_writable(layout, "SSL_CERT_DIR");
    unsetenv(JAVA_VARIABLE);
    struct bundle all = {0};
    bundle_add_pem(&all, roots);
    trust_gather(&all);
    bool failed = mount_tmpfs(DIRECTORY, 0755) || trust_dir_write(DIRECTORY, ca, &all) ||
                  mount_bind(DIRECTORY, DIRECTORY, MOUNT_READ_ONLY) ||
                  cover_stores(named, count, BUNDLE) ||
                  cover_stores(system_bundles, COUNT_OF(system_bundles), BUNDLE) ||
                  cover_stores(system_java_stores, COUNT_OF(system_java_stores), JAVA_STORE);
    buf_free(&all.entries);
    return failed ? -EIO : 0;
}
