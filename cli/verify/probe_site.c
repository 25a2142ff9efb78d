#include "cli/verify/probe_site.h"

#include <string.h>

#include "pki/roots.h"
#include "wire/resolv_conf.h"

int vantage_open(struct vantage *vantage, char *const *enter, uint32_t timeout_ms)
{
    struct remote *remote = &vantage->remote;
    int error = remote_start(remote, enter, timeout_ms);
    if (error < 0)
        return error;
    /* A file that is missing is as good as an empty one, here as for any other client. */
    remote_read(remote, "/etc/hosts", PROBE_BYTES_MAX, &vantage->hosts);
    remote_read(remote, "/etc/resolv.conf", PROBE_BYTES_MAX, &vantage->resolv_conf);
    int count = resolv_conf_parse((const char *)buf_data(&vantage->resolv_conf),
                                  buf_size(&vantage->resolv_conf), vantage->resolvers,
                                  VANTAGE_RESOLVERS_MAX);
    if (count == 0 && endpoint_parse(&vantage->resolvers[0], "127.0.0.1:53", 0) == 0)
        count = 1;
    vantage->resolver_count = (size_t)count;
    return remote_environment(remote, &vantage->environment);
}

void vantage_close(struct vantage *vantage)
{
    remote_stop(&vantage->remote);
    buf_free(&vantage->environment);
    buf_free(&vantage->resolv_conf);
    buf_free(&vantage->hosts);
    SSL_CTX_free(vantage->tls);
    *vantage = (struct vantage){0};
}

const char *vantage_variable(const struct vantage *vantage, const char *name)
{
    size_t size = strlen(name);
    for (const char *entry = NULL; (entry = remote_next(&vantage->environment, entry));) {
        if (strncmp(entry, name, size) == 0 && entry[size] == '=')
            return entry + size + 1;
    }
    return NULL;
}

/* Returns whether the file held any. */
static bool trust_file(struct vantage *vantage, const char *path)
{
    struct buf pem = {0};
    bool found = path && remote_read(&vantage->remote, path, PROBE_BYTES_MAX, &pem) == 0 &&
                 roots_add_to_store(SSL_CTX_get_cert_store(vantage->tls), &pem, NULL) > 0;
    buf_free(&pem);
    return found;
}

/* A sandbox with no roots at all has clients that bring their own, for which ours stand in. */
SSL_CTX *vantage_tls(struct vantage *vantage)
{
    static const char *const bundles[] = {"/etc/ssl/certs/ca-certificates.crt",
                                          "/etc/pki/tls/certs/ca-bundle.crt",
                                          "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};
    if (vantage->tls || !(vantage->tls = SSL_CTX_new(TLS_client_method())))
        return vantage->tls;
    bool found = trust_file(vantage, vantage_variable(vantage, "SSL_CERT_FILE"));
    if (!found)
        found = trust_file(vantage, vantage_variable(vantage, "CURL_CA_BUNDLE"));
    for (size_t i = 0; i < COUNT_OF(bundles) && !found; i++)
        found = trust_file(vantage, bundles[i]);
    if (!found)
        SSL_CTX_set_default_verify_paths(vantage->tls);
    trust_file(vantage, vantage_variable(vantage, "NODE_EXTRA_CA_CERTS"));
    return vantage->tls;
}
