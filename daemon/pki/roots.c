#include "pki/roots.h"

#include <errno.h>
#include <glob.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sys/files.h"

#define BUNDLE_MAX_BYTES (8 * MIB)
#define SYSTEM_BUNDLE "/etc/ssl/certs/ca-certificates.crt"

/* OpenSSL's errors do not always tell damage from a lack of memory, which errno does. */
int roots_each(const struct buf *pem, int (*visit)(void *context, const struct root *root),
               void *context)
{
    BIO *text = BIO_new_mem_buf(buf_data(pem), (int)buf_size(pem));
    int error = text && !pem->failed ? 0 : -ENOMEM;
    while (!error && !BIO_eof(text)) {
        char *label = NULL, *headers = NULL;
        uint8_t *der = NULL;
        struct root root;
        errno = 0;
        if (PEM_read_bio(text, &label, &headers, &der, &root.size)) {
            root.der = der;
            root.has_settings = strcmp(label, PEM_STRING_X509_TRUSTED) == 0;
            if (root.has_settings || strcmp(label, PEM_STRING_X509) == 0)
                error = visit(context, &root);
        }
        if (errno == ENOMEM)
            error = -ENOMEM;
        OPENSSL_free(label);
        OPENSSL_free(headers);
        OPENSSL_free(der);
    }
    BIO_free(text);
    ERR_clear_error();
    return error;
}

struct filling {
    X509_STORE *store;
    const EVP_PKEY *except;
    int count;
};

static int add_to_store(void *context, const struct root *root)
{
    struct filling *filling = context;
    X509 *parsed = d2i_X509_AUX(NULL, &(const uint8_t *){root->der}, root->size);
    bool wanted = parsed && !(filling->except && X509_check_private_key(parsed, filling->except));
    int error = wanted && !X509_STORE_add_cert(filling->store, parsed) ? -ENOMEM : 0;
    filling->count += wanted;
    X509_free(parsed);
    return error;
}

int roots_add_to_store(X509_STORE *store, const struct buf *pem, const EVP_PKEY *except)
{
    struct filling filling = {store, except, 0};
    int error = roots_each(pem, add_to_store, &filling);
    return error ? error : filling.count;
}

static int append_once(void *context, const struct root *root)
{
    struct buf *roots = context;
    BIO *text = BIO_new(BIO_s_mem());
    const char *label = root->has_settings ? PEM_STRING_X509_TRUSTED : PEM_STRING_X509;
    char *pem = NULL;
    if (text && PEM_write_bio(text, label, "", root->der, root->size) > 0) {
        size_t size = (size_t)BIO_get_mem_data(text, &pem);
        if (!memmem(buf_data(roots), buf_size(roots), pem, size))
            buf_append(roots, pem, size);
    }
    BIO_free(text);
    return 0;
}

/* Certificates alone: sandboxes are given these roots, and the file may also hold a key. */
static int add_file(struct buf *roots, const char *path)
{
    struct buf file = BUF_SECRET;
    int error = file_read(path, BUNDLE_MAX_BYTES, &file);
    if (!error)
        error = roots_each(&file, append_once, roots);
    buf_free(&file);
    return error;
}

/* As in OpenSSL, only the names that `openssl rehash` gives count. */
void roots_read_directories(struct buf *roots, const char *list)
{
    while (list && *(list += strspn(list, ":"))) {
        int size = (int)strcspn(list, ":");
        struct buf pattern = {0};
        buf_printf(&pattern, "%.*s/????????.[0-9]", size, list);
        glob_t found = {0};
        if (glob(buf_text(&pattern), 0, NULL, &found) == 0)
            for (size_t i = 0; i < found.gl_pathc; i++)
                (void)add_file(roots, found.gl_pathv[i]);
        globfree(&found);
        buf_free(&pattern);
        list += size;
    }
}

int roots_read(struct buf *roots, struct buf *cause)
{
    const char *path = getenv("SSL_CERT_FILE");
    bool named = path && *path;
    if (!named)
        path = access(X509_get_default_cert_file(), F_OK) == 0 ? X509_get_default_cert_file()
                                                               : SYSTEM_BUNDLE;
    int error = add_file(roots, path);
    /* Some systems have no bundle, and only OpenSSL's directory. */
    const char *directories = getenv("SSL_CERT_DIR");
    if (!named && !(directories && *directories))
        directories = X509_get_default_cert_dir();
    if (!error || !named)
        roots_read_directories(roots, directories);
    if (roots->failed)
        error = -ENOMEM;
    else if (buf_size(roots))
        return 0;
    buf_free(roots);
    buf_printf(cause, "there are no trusted roots: %s%s: %s%s", named ? "SSL_CERT_FILE=" : "", path,
               error ? strerror(-error) : "it holds no certificate in PEM form",
               named ? "" : "; install ca-certificates, or set SSL_CERT_FILE");
    return -EINVAL;
}
