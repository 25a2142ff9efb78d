#include "pki/ca_store.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pki/ca_sign.h"
#include "sys/files.h"
#include "sys/log.h"

#define PEM_MAX_BYTES (1 * MIB)

/* Takes `issuer`. */
static int adopt(struct ca_store *authority, struct ca *issuer)
{
    ca_write_chain(issuer, &authority->certificate);
    ca_write_key(issuer, &authority->secret);
    ca_write_chain(issuer, &authority->secret);
    ca_free(issuer);
    if (!authority->certificate.failed && !authority->secret.failed)
        return 0;
    log_msg("out of memory");
    return -ENOMEM;
}

int ca_store_generate(struct ca_store *authority)
{
    struct ca issuer;
    int error = ca_generate(&issuer, time(NULL));
    if (error)
        log_msg("cannot make a CA: %s", strerror(-error));
    return error ? error : adopt(authority, &issuer);
}

static int read_option(const char *option, const char *path, struct buf *pem)
{
    int error = file_read(path, PEM_MAX_BYTES, pem);
    if (error)
        log_msg("%s %s: %s", option, path, strerror(-error));
    return error;
}

static const char *parse_given(struct ca *issuer, const struct buf *key,
                               const struct buf *certificates)
{
    const char *fault = ca_parse(issuer, key, certificates);
    if (fault)
        return fault;
    if (ca_has_expired(issuer, time(NULL)))
        return "the certificate has expired";
    return ca_has_begun(issuer, time(NULL)) ? NULL : "the certificate is not valid yet";
}

int ca_store_read(struct ca_store *authority, const char *certificate_path, const char *key_path)
{
    struct buf certificates = {0}, key = {0};
    struct ca issuer = {0};
    int error = -EINVAL;
    if (read_option("--ca-cert", certificate_path, &certificates) == 0 &&
        read_option("--ca-key", key_path, &key) == 0) {
        const char *fault = parse_given(&issuer, &key, &certificates);
        if (fault)
            log_msg("--ca-cert %s, --ca-key %s: %s", certificate_path, key_path, fault);
        else
            error = adopt(authority, &issuer);
    }
    ca_free(&issuer);
    buf_free(&certificates);
    buf_free(&key);
    return error;
}

/* A file that is right already is left alone, so that a full disk does not prevent a restart. */
static int store(const char *path, const struct buf *pem)
{
    struct buf old = {0};
    bool same = file_read(path, PEM_MAX_BYTES, &old) == 0 && buf_size(&old) == buf_size(pem) &&
                memcmp(buf_data(&old), buf_data(pem), buf_size(pem)) == 0;
    buf_free(&old);
    int error = same ? 0 : file_replace(path, pem, 0600);
    if (error)
        log_msg("cannot write %s: %s", path, strerror(-error));
    return error;
}

/* -ENOENT means that a new one is due. */
static int restore(struct ca_store *authority, const char *path)
{
    struct buf pem = {0};
    struct ca issuer = {0};
    int error = file_read(path, PEM_MAX_BYTES, &pem);
    const char *fault = error ? strerror(-error) : ca_parse(&issuer, &pem, &pem);
    buf_free(&pem);
    if (error == -ENOENT)
        return error;
    if (fault) {
        log_msg("%s: %s; remove it to get a new CA", path, fault);
        return -EIO;
    }
    if (!ca_has_expired(&issuer, time(NULL)))
        return adopt(authority, &issuer);
    log_msg("warning: the CA in %s has expired; sandboxes must trust the new one", path);
    ca_free(&issuer);
    return -ENOENT;
}

static int provide(struct ca_store *authority, const char *secret_path,
                   const char *certificate_path)
{
    int error = restore(authority, secret_path);
    if (error == -ENOENT && (error = ca_store_generate(authority)) == 0)
        error = store(secret_path, &authority->secret);
    return error ? error : store(certificate_path, &authority->certificate);
}

/* In a child: OpenSSL's first use takes megabytes, which a daemon would keep for life. */
static int provide_apart(struct ca_store *authority, const char *secret_path,
                         const char *certificate_path)
{
    pid_t child = fork();
    if (child == 0)
        _exit(provide(authority, secret_path, certificate_path) ? EXIT_FAILURE : EXIT_SUCCESS);
    int status = 0;
    int error = child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0 ? -errno : 0;
    if (WIFEXITED(status) && WEXITSTATUS(status))
        return -EIO; /* it has said why */
    if (!error)
        error = status ? -EINTR : file_read(secret_path, PEM_MAX_BYTES, &authority->secret);
    if (!error)
        error = file_read(certificate_path, PEM_MAX_BYTES, &authority->certificate);
    if (error)
        log_msg("cannot prepare the CA: %s", strerror(-error));
    return error;
}

int ca_store_keep(struct ca_store *authority, const struct state_dir *dir)
{
    struct buf secret_path = {0}, certificate_path = {0};
    buf_printf(&secret_path, "%s/" STATE_CA_KEY_NAME, dir->path);
    buf_printf(&certificate_path, "%s/" STATE_CA_NAME, dir->path);
    int error = buf_size(&authority->secret)
                    ? store(buf_text(&certificate_path), &authority->certificate)
                    : provide_apart(authority, buf_text(&secret_path), buf_text(&certificate_path));
    buf_free(&secret_path);
    buf_free(&certificate_path);
    return error;
}

void ca_store_free(struct ca_store *authority)
{
    buf_free(&authority->certificate);
    buf_free(&authority->secret);
}
