#include "supervisor/proxy_config.h"

#include <ctype.h>
#include <errno.h>
#include <openssl/evp.h>
#include <stdlib.h>

#include "sys/files.h"
#include "sys/log.h"
#include "wire/proxy.h"

#define BOM "\xef\xbb\xbf"
#define SEPARATORS ", \t\n"

/* A value, and the option or variable that gave it. `value` is NULL if none did. */
struct setting {
    const char *source, *value;
};

/* The lower-case variable comes first, as it does for curl. */
static struct setting find_setting(struct setting option, const char *lower, const char *upper)
{
    const struct setting choices[] = {option, {lower, getenv(lower)}, {upper, getenv(upper)}};
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        if (choices[i].value && choices[i].value[0])
            return choices[i];
    return (struct setting){0};
}

static struct setting find_url(const struct supervisor_config *config, enum proxy_use use)
{
    struct setting option = {"--proxy", config->proxy};
    struct setting http = find_setting(option, "http_proxy", "HTTP_PROXY");
    if (use == PROXY_FOR_HTTP && http.value)
        return http;
    return find_setting(option, "https_proxy", "HTTPS_PROXY");
}

static struct setting find_exceptions(const struct supervisor_config *config)
{
    return find_setting((struct setting){"--no-proxy", config->no_proxy}, "no_proxy", "NO_PROXY");
}

bool proxy_config_is_set(const struct supervisor_config *config)
{
    const char *exceptions = find_exceptions(config).value;
    return find_url(config, PROXY_FOR_HTTP).value && !(exceptions && strcmp(exceptions, "*") == 0);
}

static int read_login(struct buf *login, const char *path, struct buf *cause)
{
    buf_free(login);
    int error = file_read_regular(path, PROXY_LOGIN_MAX_BYTES, login);
    if (error) {
        buf_printf(cause, "--proxy-auth-file %s: %s", path,
                   error == -ESPIPE ? "it is not a regular file" : strerror(-error));
        return -EINVAL;
    }
    while (buf_size(login) > 0 && iscntrl(buf_data(login)[buf_size(login) - 1]))
        login->end--;
    if (buf_size(login) >= strlen(BOM) && memcmp(buf_data(login), BOM, strlen(BOM)) == 0)
        buf_consume(login, strlen(BOM));
    return 0;
}

/* RFC 7617, section 2. */
static bool encode_login(struct proxy_server *server, const struct buf *login)
{
    size_t size = buf_size(login);
    if (login->failed || size > PROXY_LOGIN_MAX_BYTES || !memchr(buf_data(login), ':', size))
        return false;
    for (size_t i = 0; i < size; i++)
        if (iscntrl(buf_data(login)[i]))
            return false;
    EVP_EncodeBlock((uint8_t *)stpcpy(server->authorization, "Basic "), buf_data(login), (int)size);
    return true;
}

static int read_server(struct proxy_server *server, struct setting url, const char *auth_file,
                       struct buf *cause)
{
    struct buf login = BUF_SECRET;
    int error = -EINVAL;
    const char *fault = proxy_parse_url(server, &login, url.value);
    if (fault) {
        buf_printf(cause, "%s: %s", url.source, fault);
        goto cleanup;
    }
    if (auth_file && read_login(&login, auth_file, cause))
        goto cleanup;
    if ((auth_file || buf_size(&login) > 0 || login.failed) && !encode_login(server, &login)) {
        buf_printf(cause, "%s: expected USER:PASSWORD on one line, of at most %d bytes",
                   auth_file ? "--proxy-auth-file" : url.source, PROXY_LOGIN_MAX_BYTES);
        goto cleanup;
    }
    error = 0;
cleanup:
    buf_free(&login);
    return error;
}

/* Other programs share the variable, and have forms of their own. Those hosts use the proxy. */
static int append_exceptions(struct buf *settings, const struct supervisor_config *config,
                             struct buf *cause)
{
    struct setting list = find_exceptions(config);
    size_t size = 0;
    for (const char *at = list.value; at && *(at += strspn(at, SEPARATORS)); at += size) {
        struct proxy_exception exception;
        size = strcspn(at, SEPARATORS);
        if (proxy_parse_exception(&exception, at, size) == 0) {
            buf_append(settings, &exception, sizeof exception);
            continue;
        }
        buf_printf(cause, "%s: '", list.source);
        text_escape(cause, at, size);
        buf_append_text(cause, "' is not a name, an address or a range");
        if (config->no_proxy)
            return -EINVAL;
        log_msg("warning: %s, and is ignored", buf_text(cause));
        buf_clear(cause);
    }
    return 0;
}

int proxy_config_read(struct buf *settings, const struct supervisor_config *config,
                      struct buf *cause)
{
    bool is_set = proxy_config_is_set(config);
    if (config->proxy_resolves && !(is_set && find_url(config, PROXY_FOR_STREAMS).value)) {
        buf_append_text(cause, "--proxy-resolves needs a proxy: give --proxy, or set HTTPS_PROXY");
        return -EINVAL;
    }
    if (config->proxy_auth_file && !find_url(config, PROXY_FOR_HTTP).value) {
        buf_append_text(cause, "--proxy-auth-file needs a proxy: give --proxy, or set HTTPS_PROXY");
        return -EINVAL;
    }
    if (config->proxy && strchr(config->proxy, '@')) {
        buf_append_text(cause, "--proxy: any process can read a command line, so put USER:PASSWORD "
                               "in a file, and give --proxy-auth-file");
        return -EINVAL;
    }
    if (!is_set)
        return 0;

    const size_t fixed_size = offsetof(struct proxy_settings, exceptions);
    settings->secret = true;
    if (!buf_reserve(settings, fixed_size))
        return -ENOMEM;
    memset(settings->memory, 0, fixed_size);
    buf_commit(settings, fixed_size);
    int error = append_exceptions(settings, config, cause);
    if (error || settings->failed)
        return error ? error : -ENOMEM;

    struct proxy_settings *made = (void *)settings->memory;
    made->resolves = config->proxy_resolves;
    made->exception_count = (buf_size(settings) - fixed_size) / sizeof *made->exceptions;
    for (enum proxy_use use = 0; use < PROXY_USES; use++) {
        struct setting url = find_url(config, use);
        if (url.value && read_server(&made->servers[use], url, config->proxy_auth_file, cause))
            return -EINVAL;
    }
    return 0;
}

bool proxy_config_has_tls(const struct buf *settings)
{
    const struct proxy_settings *made = (const void *)settings->memory;
    return made && (made->servers[PROXY_FOR_STREAMS].tls || made->servers[PROXY_FOR_HTTP].tls);
}
