#include "cli/verify/canary/places.h"

#include <errno.h>
#include <ifaddrs.h>
#include <linux/sock_diag.h>
#include <string.h>
#include <unistd.h>

#include "cli/verify/canary/seen.h"
#include "sys/log.h"
#include "sys/sockets.h"

enum {
    BATCH = 64,
    PAUSE_MS = 1,
};

static struct place places[2 * CANARY_ITEMS_MAX]; /* DNS takes two */
static size_t place_count;
static json_t *description;

/* TCP sends again what was dropped. */
static void count_drops(struct place *place)
{
    uint32_t counts[SK_MEMINFO_VARS] = {0};
    if (place->serve == datagrams_serve)
        getsockopt(place->watch.fd, SOL_SOCKET, SO_MEMINFO, counts, &(socklen_t){sizeof counts});
    if (counts[SK_MEMINFO_DROPS] != place->drops)
        sightings_note_loss();
    place->drops = counts[SK_MEMINFO_DROPS];
}

static void on_pause_over(struct timeout *timeout);

static void on_ready(struct watch *watch)
{
    struct place *place = CONTAINER_OF(watch, struct place, watch);
    if (timeout_active(&place->pause))
        return;
    for (int i = 0; i < BATCH && watch->readable; i++)
        place->serve(place);
    count_drops(place);
    if (watch->readable)
        timeout_start(&place->pause, PAUSE_MS, on_pause_over);
}

static void on_pause_over(struct timeout *timeout)
{
    on_ready(&CONTAINER_OF(timeout, struct place, pause)->watch);
}

static int open_place(const struct canary_config *config, const struct canary_place *wanted,
                      int type)
{
    struct endpoint local = wanted->endpoint;
    bool v4 = local.addr.family == AF_INET, stream = type == SOCK_STREAM;
    int fd = socket_listen(&local, (struct listen_options){.type = type});
    if (fd < 0)
        return fd;
    if (!stream)
        socket_set(fd, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_PKTINFO : IPV6_RECVPKTINFO, 1);
    struct place *place = &places[place_count++];
    *place = (struct place){
        .kind = wanted->kind, .config = config, .serve = stream ? clients_accept : datagrams_serve};
    return watch_start(&place->watch, fd, on_ready);
}

static void describe_endpoint(const struct canary_place *place, const struct addr *addr)
{
    char text[ENDPOINT_TEXT_SIZE];
    endpoint_format(&(struct endpoint){*addr, place->endpoint.port}, text);
    if (addr->family == place->endpoint.addr.family)
        json_array_append_new(json_object_get(description, canary_kind_name(place->kind)),
                              json_string(text));
}

/* Loopback is left out of a wildcard: a sandbox has its own, which the canary does not watch. */
static void describe_place(const struct canary_config *config, const struct canary_place *place,
                           const struct ifaddrs *interfaces)
{
    const struct addr *addr = &place->endpoint.addr;
    if (!addr_equal(addr, &(struct addr){.family = addr->family})) {
        describe_endpoint(place, addr);
        return;
    }
    for (size_t i = 0; i < config->address_count; i++)
        describe_endpoint(place, &config->addresses[i]);
    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
        struct endpoint own;
        if (each->ifa_addr && endpoint_from_socket(&own, (const void *)each->ifa_addr) == 0 &&
            !addr_is_loopback(&own.addr))
            describe_endpoint(place, &own.addr);
    }
}

/* What is missing here for lack of memory only makes `verify` less certain. */
static int describe(const struct canary_config *config)
{
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0) {
        int error = -errno;
        log_msg("cannot list this host's addresses: %s", strerror(-error));
        return error;
    }
    description = json_pack("{s[] s[] s[] s[] s[]}", "http", "https", "dns", "udp", "zones");
    for (size_t i = 0; i < config->place_count; i++)
        describe_place(config, &config->places[i], interfaces);
    for (size_t i = 0; i < config->zone_count; i++)
        json_array_append_new(json_object_get(description, "zones"), json_string(config->zones[i]));
    freeifaddrs(interfaces);
    return 0;
}

int places_open(const struct canary_config *config)
{
    for (size_t i = 0; i < config->place_count; i++) {
        const struct canary_place *wanted = &config->places[i];
        int error = wanted->kind == CANARY_UDP ? 0 : open_place(config, wanted, SOCK_STREAM);
        if (error == 0 && (wanted->kind == CANARY_UDP || wanted->kind == CANARY_DNS))
            error = open_place(config, wanted, SOCK_DGRAM);
        if (error < 0) {
            char text[ENDPOINT_TEXT_SIZE];
            log_msg("--%s %s: %s", canary_kind_name(wanted->kind),
                    endpoint_format(&wanted->endpoint, text), strerror(-error));
            return error;
        }
    }
    return describe(config);
}

void places_close(void)
{
    for (; place_count > 0; place_count--) {
        watch_close(&places[place_count - 1].watch);
        timeout_stop(&places[place_count - 1].pause);
    }
    json_decref(description);
    description = NULL;
}

json_t *places_describe(void)
{
    return description;
}

void places_count_drops(void)
{
    for (size_t i = 0; i < place_count; i++)
        count_drops(&places[i]);
}
