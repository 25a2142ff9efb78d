/*
 * How a client shows that it holds NET_ADMIN over the instance's network namespace, which no
 * workload does. The instance lends it a socket of that namespace, which leads nowhere; the client
 * sets an option that takes the capability; and the instance reads the option back.
 *
 * So the kernel judges, whatever namespaces the client is in, and there is no pid to race with.
 * Functions return a negative errno on failure.
 */
#pragma once

#include <stdbool.h>

/* Returns the socket. */
int cap_check_open(void);
int cap_check_answer(int fd);
bool cap_check_passed(int fd);
