# Adapts a page of docs/ to the conventions of man pages. Markdown goes in, and Markdown comes out.
/^```/,/^```/b

1s/.*/\n# DESCRIPTION/
s/^## (.*)/# \U\1/
s/^##/#/

# A terminal cannot follow a link, so the text names the other page.
s/\[([^][]+)\]\(commands\.md[^)]*\)/\1 (see `postern`(1))/g
s/\[([^][]+)\]\(policy\.md[^)]*\)/\1 (see `postern-policy`(5))/g
s/\[([^][]+)\]\(([a-z0-9-]+\.md)[^)]*\)/\1 (see *\2*)/g
s/\[([^][]+)\]\([^)]*\)/\1/g

# A table of prose does not fit in 80 columns, so each row becomes an entry of a definition list.
# The row of headings, which follows an empty line, becomes the first entry, in italics.
x
/^$/{
    g
    /^\| option \| meaning \|$/d
    /^\|/s/\| ([^|]+) /| *\1* /g
    h
}
g
/^\|[-:| ]+$/d
/^\|/{
    s/^\| (.*) \|$/\1\n/
    s/ \| /\n: /g
    s/\\\|/|/g
}
