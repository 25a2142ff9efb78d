/* postern init: prints a first policy for the project in the working directory. */
#include <stdlib.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/common/print.h"
#include "cli/init/init.h"
#include "cli/run/project.h"
#include "sys/log.h"

int command_init(const struct options *options)
{
    (void)options;
    char cwd[PATH_MAX];
    struct repository repository;
    if (!getcwd(cwd, sizeof cwd)) {
        cannot("find the working directory");
        return EXIT_FAILURE;
    }
    if (tools_prepare(project_find_repository(&repository, cwd) ? repository.top : cwd))
        return EXIT_FAILURE;
    json_t *draft = json_object();
    struct buf text = {0};
    sources_search(cwd, draft_add, draft);
    draft_write(&text, draft);
    json_decref(draft);
    return print_buf(&text) ? EXIT_FAILURE : EXIT_SUCCESS;
}
