/* postern canary: answers the probes of `verify`, and says which have arrived. */
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/verify/canary/canary.h"
#include "sys/log.h"

/* Each of these returns zero or an exit status. */
static int read_listeners(struct canary_config *config, const struct options *options)
{
    const struct text_list *lists[CANARY_KIND_COUNT] = {&options->http, &options->https,
                                                        &options->dns, &options->udp};
    for (enum canary_kind kind = 0; kind < CANARY_KIND_COUNT; kind++) {
        for (size_t i = 0; i < lists[kind]->count; i++) {
            if (config->listener_count == CANARY_ITEMS_MAX)
                return options_misused(options, "at most %d listeners", CANARY_ITEMS_MAX);
            struct canary_listener *listener = &config->listeners[config->listener_count++];
            listener->kind = kind;
            if (endpoint_parse(&listener->endpoint, lists[kind]->items[i], 0) < 0)
                return options_misused(options,
                                       "--%s takes ADDR:PORT, such as 0.0.0.0:8080 or [::]:8080",
                                       canary_kind_name(kind));
        }
    }
    return config->listener_count
               ? 0
               : options_misused(options, "give --http, --https, --dns or --udp");
}

static int read_names(struct canary_config *config, const struct options *options)
{
    if (options->zone.count > CANARY_ITEMS_MAX || options->addresses.count > CANARY_ITEMS_MAX)
        return options_misused(options, "at most %d of --zone and of --address", CANARY_ITEMS_MAX);
    if (options->zone.count > 0 && options->dns.count == 0)
        return options_misused(options, "--zone needs --dns");
    for (; config->zone_count < options->zone.count; config->zone_count++) {
        const char *text = options->zone.items[config->zone_count];
        if (name_canonical(config->zones[config->zone_count], text, strlen(text)) < 0)
            return options_misused(options, "--zone takes a name, such as canary.example.org");
    }
    for (; config->address_count < options->addresses.count; config->address_count++) {
        const char *text = options->addresses.items[config->address_count];
        if (addr_parse(&config->addresses[config->address_count], text) < 0)
            return options_misused(options, "--address takes an IP address");
    }
    return 0;
}

static int read_certificate(struct canary_config *config, const struct options *options)
{
    bool wanted = options->https.count > 0;
    if (wanted != (options->cert != NULL) || wanted != (options->key != NULL))
        return options_misused(options, "--https, --cert and --key go together");
    if (!wanted)
        return 0;
    config->tls = SSL_CTX_new(TLS_server_method());
    bool has_chain = config->tls && SSL_CTX_use_certificate_chain_file(config->tls, options->cert);
    if (has_chain && SSL_CTX_use_PrivateKey_file(config->tls, options->key, SSL_FILETYPE_PEM) &&
        SSL_CTX_check_private_key(config->tls))
        return 0;
    unsigned long code = ERR_peek_error();
    const char *fault = has_chain ? "it is not the certificate's key in PEM"
                                  : "it holds no usable certificate in PEM";
    log_msg("%s %s: %s", has_chain ? "--key" : "--cert", has_chain ? options->key : options->cert,
            ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : fault);
    return EXIT_USAGE;
}

int command_canary(const struct options *options)
{
    struct canary_config config = {0};
    int status = EXIT_USAGE;
    if (!read_listeners(&config, options) && !read_names(&config, options) &&
        !read_certificate(&config, options))
        status = canary_run(&config) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
    SSL_CTX_free(config.tls);
    return status;
}
