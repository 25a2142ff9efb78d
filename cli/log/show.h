/* Records, for a person. Apart from colours, all that is appended is printable. */
#pragma once

#include "cli/log/reader.h"

#define COLOUR_RED "\033[31m"
#define COLOUR_GREEN "\033[32m"
#define COLOUR_YELLOW "\033[33m"
#define COLOUR_CYAN "\033[36m"
#define COLOUR_DIM "\033[2m"
#define COLOUR_OFF "\033[0m"

enum {
    SIZE_TEXT_SIZE = 24
};

/* Appends one line, with its newline. */
void show_line(struct buf *out, const struct line *line, bool coloured);

/* Such as "512B" or "1.5MB". */
const char *show_size(uint64_t bytes, char text[SIZE_TEXT_SIZE]);
