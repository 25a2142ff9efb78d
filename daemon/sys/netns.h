/* Visits to other network namespaces, which need SYS_ADMIN. A socket stays where it was made. */
#pragma once

/* The descriptor of the namespace that the first call was made in, or a negative errno. */
int netns_home(void);

int netns_enter(int network);

/* Makes a namespace and enters it. Returns its descriptor, or a negative errno. */
int netns_enter_new(void);

/* Goes home, if the caller is away. A process that could not would act in the wrong network. */
void netns_leave(void);
