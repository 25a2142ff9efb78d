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

static void add_block(struct buf *roots, const char *label, const uint8_t *der, long der_size,
                      bool may_repeat)
{
    BIO *text = BIO_new(BIO_s_mem());
    char *pem = NULL;
    if (text && PEM_write_bio(text, label, "", der, der_size) > 0) {
        size_t size = (size_t)BIO_get_mem_data(text, &pem);
        if (!may_repeat || !memmem(buf_data(roots), buf_size(roots), pem, size))
            buf_append(roots, pem, size);
    }
    BIO_free(text);
}

/* Certificates alone: sandboxes are given these roots, and the file may also hold a key. */
static int add_file(struct buf *roots, const char *path)
{
    bool may_repeat = buf_size(roots) > 0;
    struct buf file = {0};
    int error = file_read(path, BUNDLE_MAX_BYTES, &file);
    BIO *text = error ? NULL : BIO_new_mem_buf(buf_data(&file), (int)buf_size(&file));
    while (text && !BIO_eof(text)) {
        char *label, *headers;
        uint8_t *der;
        long size;
        if (!PEM_read_bio(text, &label, &headers, &der, &size))
            continue;
        if (strcmp(label, PEM_STRING_X509) == 0 || strcmp(label, PEM_STRING_X509_TRUSTED) == 0)
            add_block(roots, label, der, size, may_repeat);
        OPENSSL_free(label);
        OPENSSL_free(headers);
        OPENSSL_free(der);
    }
    BIO_free(text);
    buf_free(&file);
    return error;
}

/* As in OpenSSL, only the names that `openssl rehash` gives count. */
static void add_directories(struct buf *roots, const char *list)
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
    if (!error || !named)
        add_directories(roots, getenv("SSL_CERT_DIR"));
    ERR_clear_error();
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
