/* An http or https URL, as people type and paste it into a plan. */
#include <stdlib.h>

#include "cli/verify/plan.h"
#include "policy/policy.h"
#include "policy/rule.h"
#include "policy/spelling.h"

static uint16_t default_port(const struct plan_url *url)
{
    return url->tls ? 443 : 80;
}

static int parse_address(struct plan_url *url, const char *authority, struct buf *cause)
{
    if (authority[0] != '[' && strchr(authority, ':') != strrchr(authority, ':'))
        return refuse(cause, "an IPv6 address goes in brackets, as in \"http://[2001:db8::66]/\"");
    if (endpoint_parse(&url->endpoint, authority, default_port(url)) < 0)
        return refuse(cause, "the URL's address or port is not valid");
    return 0;
}

static int parse_authority(struct plan_url *url, char *authority, struct buf *cause)
{
    if (strchr(authority, '@'))
        return refuse(cause, "a URL may not hold a user or a password");
    if (!authority[0])
        return refuse(cause, "the URL has no host; put one with an IPv6 address in quotes");
    if (spelling_is_address(authority) || !authority[strspn(authority, "0123456789.:")])
        return parse_address(url, authority, cause);

    char *port = authority;
    const char *host = strsep(&port, ":");
    url->endpoint.port = default_port(url);
    if (port && port_parse(&url->endpoint.port, port, strlen(port)) < 0)
        return refuse(cause, "the URL's port is not a number from 1 to 65535");
    if (spelling_name(url->host, host, cause) == 0)
        return 0;
    buf_clear(cause);
    return refuse(cause, "the URL's host is neither one name nor one address");
}

static int make_text(struct plan_url *url)
{
    char address[ADDR_TEXT_SIZE];
    struct buf text = {0};
    buf_printf(&text, url->endpoint.addr.family == AF_INET6 ? "%s://[%s]" : "%s://%s",
               url->tls ? "https" : "http",
               url->host[0] ? url->host : addr_format(&url->endpoint.addr, address));
    if (url->endpoint.port != default_port(url))
        buf_printf(&text, ":%u", url->endpoint.port);
    buf_append_text(&text, url->target);
    return take_text(&url->text, &text);
}

int url_parse(struct plan_url *url, char *text, struct buf *cause)
{
    url->tls = strncasecmp(text, "https://", strlen("https://")) == 0;
    if (!url->tls && strncasecmp(text, "http://", strlen("http://")) != 0)
        return refuse(cause, "a URL starts with http:// or https://");
    if (strpbrk(text, " \t\r\n") || strstr(text, "\u00a0") || strcasestr(text, ",http"))
        return refuse(cause, "this may be more than one URL: give each an entry of its own, or "
                             "write a space as %%20 and a comma as %%2C");

    struct buf target = {0};
    policy_request_target(&target, text);
    int result = take_text(&url->target, &target);
    char *authority = strchr(text, ':') + strlen("://");
    authority[strcspn(authority, "/?#")] = '\0';
    if (result == 0)
        result = parse_authority(url, authority, cause);
    return result < 0 ? result : make_text(url);
}

void url_free(struct plan_url *url)
{
    free(url->text);
    free(url->target);
    *url = (struct plan_url){0};
}
