/* TLS to an https proxy, as a layer of its socket's watch. All else reads and writes through it. */
#pragma once

#include <openssl/types.h>

#include "sys/loop.h"
#include "wire/proxy.h"

/* `roots` gives what the proxy's chain must lead to, or NULL, and keeps ownership. */
void proxy_tls_open(X509_STORE *(*roots)(void));
void proxy_tls_close(void);

/* Gives a connected watch the layer, which watch_close() frees. */
int proxy_tls_start(struct watch *watch, const struct authority *proxy);

/* Zero once the proxy is verified, or -EAGAIN. After another error, `*fault` is a constant. */
int proxy_tls_handshake(struct watch *watch, const char **fault);
