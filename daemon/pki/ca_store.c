#include "pki/ca_store.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/macros.h"
#include "pki/ca_sign.h"
#include "sys/files.h"
#include "sys/log.h"
#include "sys/path.h"

#define PEM_MAX_BYTES (1 * MIB)

/* Takes `ca`. */
static int adopt(struct ca_store *store, struct ca *ca)
{
    ca_write_chain(ca, &store->certificate);
    ca_write_key(ca, &store->key);
    ca_write_chain(ca, &store->key);
    ca_free(ca);
    if (!store->certificate.failed && !store->key.failed)
        return 0;
    log_msg("out of memory");
    return -ENOMEM;
}

int ca_store_generate(struct ca_store *store)
{
    struct ca ca;
    int error = ca_generate(&ca, time(NULL));
    if (error)
        log_msg("cannot make a CA: %s", strerror(-error));
    return error ? error : adopt(store, &ca);
}

static int read_pem(const char *option, const char *path, struct buf *pem)
{
    int error = file_read(path, PEM_MAX_BYTES, pem);
    if (error)
        log_msg("%s %s: %s", option, path, strerror(-error));
    return error;
}

static const char *parse_given(struct ca *ca, const struct buf *key, const struct buf *certificates)
{
    const char *fault = ca_parse(ca, key, certificates);
    if (fault)
        return fault;
    if (ca_has_expired(ca, time(NULL)))
        return "the certificate has expired";
    return ca_has_begun(ca, time(NULL)) ? NULL : "the certificate is not valid yet";
}

int ca_store_read(struct ca_store *store, const char *certificate_path, const char *key_path)
{
    struct buf certificates = {0}, key = BUF_SECRET;
    struct ca ca = {0};
    int error = -EINVAL;
    if (read_pem("--ca-cert", certificate_path, &certificates) == 0 &&
        read_pem("--ca-key", key_path, &key) == 0) {
        const char *fault = parse_given(&ca, &key, &certificates);
        if (fault)
            log_msg("--ca-cert %s, --ca-key %s: %s", certificate_path, key_path, fault);
        else
            error = adopt(store, &ca);
    }
    ca_free(&ca);
    buf_free(&certificates);
    buf_free(&key);
    return error;
}

/* A file that is right already is left alone, so that a full disk does not prevent a restart. */
static int store_file(const char *path, const struct buf *pem)
{
    struct buf old = BUF_SECRET;
    bool same = file_read(path, PEM_MAX_BYTES, &old) == 0 && buf_size(&old) == buf_size(pem) &&
                memcmp(buf_data(&old), buf_data(pem), buf_size(pem)) == 0;
    buf_free(&old);
    int error = same ? 0 : file_replace(path, pem, 0600);
    if (error)
        log_msg("cannot write %s: %s", path, strerror(-error));
    return error;
}

/* -ENOENT means that a new one is due. */
static int restore_file(struct ca_store *store, const char *path)
{
    struct buf pem = BUF_SECRET;
    struct ca ca = {0};
    int error = file_read(path, PEM_MAX_BYTES, &pem);
    const char *fault = error ? strerror(-error) : ca_parse(&ca, &pem, &pem);
    buf_free(&pem);
    if (error == -ENOENT)
        return error;
    if (fault) {
        log_msg("%s: %s; remove it to get a new CA", path, fault);
        return -EIO;
    }
    if (!ca_has_expired(&ca, time(NULL)))
        return adopt(store, &ca);
    log_msg("warning: the CA in %s has expired; sandboxes must trust the new one", path);
    ca_free(&ca);
    return -ENOENT;
}

int ca_store_main(const struct spawn *spawn)
{
    char key_path[PATH_MAX], certificate_path[PATH_MAX];
    path_join(key_path, spawn->arguments[0], STATE_CA_KEY_NAME);
    path_join(certificate_path, spawn->arguments[0], STATE_CA_NAME);
    if (prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L))
        return cannot("forbid core dumps");
    struct ca_store made = {0};
    int error = restore_file(&made, key_path);
    if (error == -ENOENT && (error = ca_store_generate(&made)) == 0)
        error = store_file(key_path, &made.key);
    if (!error)
        error = store_file(certificate_path, &made.certificate);
    ca_store_free(&made);
    return error;
}

int ca_store_keep(struct ca_store *store, const struct state_dir *dir)
{
    char path[PATH_MAX];
    if (buf_size(&store->key))
        return store_file(path_join(path, dir->path, STATE_CA_NAME), &store->certificate);
    int status;
    pid_t child = spawn_start(&(struct spawn){
        .role = ROLE_CA, .arguments = (const char *[]){dir->path}, .argument_count = 1});
    errno = -child;
    if (child < 0 || RETRY_ON_EINTR(waitpid(child, &status, 0)) < 0)
        return cannot("prepare the CA");
    if (status)
        return -EIO; /* it has said why */
    store->key = BUF_SECRET;
    if (read_pem("the CA's key", path_join(path, dir->path, STATE_CA_KEY_NAME), &store->key))
        return -EIO;
    return read_pem("the CA's certificate", path_join(path, dir->path, STATE_CA_NAME),
                    &store->certificate);
}

void ca_store_free(struct ca_store *store)
{
    buf_free(&store->certificate);
    buf_free(&store->key);
}
