#include "cli/verify/canary/canary.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cli/verify/canary/places.h"
#include "cli/verify/canary/seen.h"
#include "sys/log.h"
#include "sys/users.h"

static void on_signal(uv_signal_t *handle, int number)
{
    (void)number;
    uv_stop(handle->loop);
}

static int serve(uv_loop_t *uv, const struct canary_config *config)
{
    struct identity identity = {0};
    int error = places_open(config);
    if (error == 0 && geteuid() == 0)
        error = user_choose(&identity, NULL);
    if (error == 0)
        error = privilege_drop_standalone(&identity);
    if (error == 0) {
        log_msg("ready");
        uv_run(uv, UV_RUN_DEFAULT);
    }
    clients_close();
    places_close();
    sightings_free();
    return error;
}

int canary_run(const struct canary_config *config)
{
    static const int stops[] = {SIGINT, SIGTERM};
    uv_signal_t handles[COUNT_OF(stops)];
    uv_loop_t uv;
    int error = uv_loop_init(&uv);
    if (error < 0 || (error = loop_open(&uv)) < 0) {
        log_msg("the canary cannot make its loop: %s", strerror(-error));
        return error;
    }
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(stops); i++) {
        uv_signal_init(&uv, &handles[i]);
        uv_signal_start(&handles[i], on_signal, stops[i]);
    }
    error = serve(&uv, config);
    for (size_t i = 0; i < COUNT_OF(stops); i++)
        uv_close((uv_handle_t *)&handles[i], NULL);
    loop_close();
    uv_run(&uv, UV_RUN_DEFAULT);
    uv_loop_close(&uv);
    return error;
}
