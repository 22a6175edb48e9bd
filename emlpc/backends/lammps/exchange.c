/* What a walk calls when it ends, in the forms that exchange. */

#define FAST_FORMS 1

static _Thread_local struct {
  const struct ranks *ranks;
  int has_edges;
} current;

SOMETIMES void to_ghosts(const real *rows, size_t width) {
  current.ranks->to_ghosts(current.ranks->simulator, (void *)rows, width, sizeof(real));
}

SOMETIMES void to_owners(real *rows, size_t width) {
  current.ranks->to_owners(current.ranks->simulator, rows, width, sizeof(real));
}

/* If a table fails on one rank, all start again. A rank without edges has no range for its tables, and reads none. */
SOMETIMES int worst_of_ranks(int failed) {
  return current.ranks->largest(current.ranks->simulator, current.has_edges ? failed : 0);
}
