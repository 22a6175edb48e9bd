"""A schedule of `loops/cpu` as C11. `program.py` prints it, `walks.py` its regions and `loops.py` its loops.

The code does not know how wide a vector is: `vectors.h` finds that out when it is compiled, down to a
single number on a microcontroller. `functions.h` has the pointwise functions, `library.h` declares what
walks call, and `library.c` has the matrix kernels. Only numbers are ever printed, and no name of a user's.
"""
