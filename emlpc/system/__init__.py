"""What emlpc asks of the operating system: files, caches and optional packages. It knows nothing of models.

Input: a path and what belongs there, or a module's name.
Output: the whole file or folder in its place, or the earlier one untouched; or the module.
Whatever the system refuses becomes a diagnostic.

Start at `files.py`, which writes one file. `folders.py` writes a built package. Both prepare their output in
a hidden folder from `staging.py`, which also mends what killed runs left.
`cache.py` keeps what is slow to compute again, and `extras.py` imports an extra.
"""

from time import time

IMPORTED_AT = time()  # a file of the package that is newer may not be the code that runs
