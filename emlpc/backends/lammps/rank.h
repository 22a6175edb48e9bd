/* One rank's step. A *particle* is numbered as the simulator has it, and an *atom* by its row in the model's
   arrays, where the rank's own come first. A function that gives a string gives NULL, or what went wrong. */

#ifdef __cplusplus
extern "C" {
#endif

/* What the simulator gives, in its own units. */
struct particles {
  int count;
  const int *labels, *contributes;
  const int *stands_for; /* the particle whose atom each one shares, or -1 for none; NULL if each has its own */
  const double *positions;
  double angstroms, electron_volt; /* in one of the simulator's lengths; in the simulator's energies */
  const void *simulator;
  int (*neighbours)(const void *simulator, int particle, int *count, const int **near); /* gives 0 if it can */
  int index_mask; /* the bits of a neighbour that number it */
};

/* How ranks talk. All ranks make the same calls, in the same order. A row has `width` numbers of `bytes` each. */
struct ranks {
  void *simulator;
  void (*to_ghosts)(void *simulator, void *rows, size_t width, size_t bytes); /* copies each from its owner */
  void (*to_owners)(void *simulator, void *rows, size_t width, size_t bytes); /* adds each ghost's to its owner's */
  int (*largest)(void *simulator, int number);                                /* of all the ranks' */
};

struct edges {
  size_t count, room;
  int32_t *sources, *targets;
  real *offsets, *gradients;
};

/* The memory of a step, which is kept for the next one. */
struct work {
  real values[VALUES];      /* of the inputs with defaults */
  int32_t choices[VALUES];  /* the same, for those that are labels */
  size_t shell_sizes[SHELLS], atoms, room; /* shell 0 is the rank's own atoms */
  int32_t *atom_of;                        /* for each particle; -1 if it has no atom of its own */
  int32_t *particle_of, *labels, *numbers, *zeros; /* for each atom; `numbers` is 0, 1, 2, ... */
  real *terms;      /* the network's energies */
  double *energies; /* of the rank's own atoms */
  double *tallies;  /* for each atom, `width` numbers: its force, and then any virial as xx, yy, zz, xy, xz, yz */
  size_t width;
  struct edges lists[LISTS];
  void *workspace;
  size_t workspace_bytes;
};

/* New work has each input at its default. It is NULL if memory runs out. */
struct work *potential_new(void);
void potential_free(struct work *work);

/* The fitted energy of one atom with this label, in eV. It is NaN if the model has none. */
double potential_zero(const struct work *work, int label);

/* The particle's atom. One that has none yet gets the next row. */
int32_t potential_atom(struct work *work, const struct particles *given, int particle);

/* Finds the atoms and edges: the own atoms' neighbours if the ranks will exchange, and else all the shells. */
const char *potential_list(struct work *work, const struct particles *given, int exchanges);

/* Fills in the energies and the tallies. With `ranks`, the own atoms' tallies are complete. */
const char *potential_run(struct work *work, const struct particles *given, const struct ranks *ranks,
                          int with_virials);

#ifdef __cplusplus
}
#endif
