# Makes the code in lowdown's output stand out on a terminal, and safe to copy.
/^\.TH/a .nr HY 0\n.nh\n.ad l
s/\\f(C|\(C[RBI]|\[C[A-Z]*\])/\\fB/g
s/^\.EX/.RS 4\n&/
s/^\.EE/&\n.RE/
/^\./!s/\\?-/\\-/g
