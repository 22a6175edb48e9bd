#include <stdlib.h>
#include <string.h>

struct work *potential_new(void) {
  struct work *const work = calloc(1, sizeof *work);
  for (int n = 0; work && n < INPUTS; n++) {
    for (int k = INPUT[n].first; k < INPUT[n].first + INPUT[n].size; k++) {
      if (INPUT[n].labels) work->choices[k] = (int32_t)DEFAULT[k];
      else work->values[k] = (real)DEFAULT[k];
    }
  }
  return work;
}

void potential_free(struct work *work) {
  if (!work) return;
  for (int n = 0; n < LISTS; n++) {
    const struct edges *const list = &work->lists[n];
    free(list->sources), free(list->targets), free(list->offsets), free(list->gradients);
  }
  free(work->atom_of), free(work->particle_of), free(work->labels), free(work->numbers), free(work->zeros);
  free(work->terms), free(work->energies), free(work->tallies), free(work->workspace), free(work);
}

double potential_zero(const struct work *work, int label) {
  for (int n = 0; n < INPUTS; n++) label += INPUT[n].stride * work->choices[INPUT[n].first];
  return ZERO[label];
}

/* If memory runs out, the array stays as it is, and `*failed` is set. */
static void *resized(void *array, size_t bytes, int *failed) {
  void *const larger = realloc(array, bytes);
  *failed |= !larger;
  return larger ? larger : array;
}

#define RESIZE(array, count) array = resized(array, (count) * sizeof *(array), &failed)

/* Even an array of nothing is given an address. */
static int make_room_for_atoms(struct work *work, size_t count) {
  if (count < work->room) return 1;
  const size_t room = count + count / 8 + 1;
  int failed = 0;
  RESIZE(work->atom_of, room), RESIZE(work->particle_of, room), RESIZE(work->labels, room);
  RESIZE(work->numbers, room), RESIZE(work->zeros, room), RESIZE(work->terms, room);
  RESIZE(work->energies, room), RESIZE(work->tallies, 9 * room);
  if (!failed) work->room = room;
  return !failed;
}

static int make_room_for_edges(struct edges *list, size_t count) {
  if (count < list->room) return 1;
  const size_t room = count + count / 4 + 1;
  int failed = 0;
  RESIZE(list->sources, room), RESIZE(list->targets, room);
  RESIZE(list->offsets, 3 * room), RESIZE(list->gradients, 3 * room);
  if (failed) return 0;
  /* The gradients stay 0 if the model does not read this list's offsets. */
  memset(list->gradients + 3 * list->room, 0, 3 * (room - list->room) * sizeof(real));
  list->room = room;
  return 1;
}

/* It gives an address at a multiple of 64, or NULL. */
static void *make_workspace(struct work *work, size_t bytes) {
  if (bytes >= work->workspace_bytes) {
    const size_t room = (bytes + bytes / 8) / 64 * 64 + 64;
    free(work->workspace);
    work->workspace = aligned_alloc(64, room);
    work->workspace_bytes = work->workspace ? room : 0;
  }
  return work->workspace;
}

int32_t potential_atom(struct work *work, const struct particles *given, int particle) {
  if (given->stands_for) particle = given->stands_for[particle];
  if (work->atom_of[particle] < 0) {
    const int32_t atom = (int32_t)work->atoms++;
    work->atom_of[particle] = work->numbers[atom] = atom;
    work->particle_of[atom] = particle;
    work->labels[atom] = given->labels[particle];
    work->zeros[atom] = 0;
  }
  return work->atom_of[particle];
}

static const char *list_edges(struct work *work, const struct particles *given, int n) {
  struct edges *const list = &work->lists[n];
  const double reach = LIST[n].cutoff * LIST[n].cutoff;
  for (size_t target = 0; target < work->shell_sizes[LIST[n].shell]; target++) {
    const int particle = work->particle_of[target];
    const double *const centre = given->positions + 3 * (size_t)particle;
    const int *near;
    int count;
    if (given->neighbours(given->simulator, particle, &count, &near)) {
      return "the simulator has no neighbour list for an atom";
    }
    if (list->count + (size_t)count > INT32_MAX) return "too many edges for one rank";
    if (!make_room_for_edges(list, list->count + (size_t)count)) return "out of memory";
    for (int k = 0; k < count; k++) {
      const int source = near[k] & given->index_mask;
      if (source < 0 || source >= given->count) return "a neighbour is no particle";
      const double *const other = given->positions + 3 * (size_t)source;
      double offset[3];
      for (int i = 0; i < 3; i++) offset[i] = (other[i] - centre[i]) * given->angstroms;
      if (offset[0] * offset[0] + offset[1] * offset[1] + offset[2] * offset[2] >= reach) continue;
      if (given->stands_for && given->stands_for[source] < 0) continue;
      const size_t edge = list->count++;
      list->sources[edge] = potential_atom(work, given, source);
      list->targets[edge] = (int32_t)target;
      for (int i = 0; i < 3; i++) list->offsets[3 * edge + i] = (real)offset[i];
    }
  }
  return NULL;
}

const char *potential_list(struct work *work, const struct particles *given, int exchanges) {
  if (!make_room_for_atoms(work, (size_t)given->count)) return "out of memory";
  for (int n = 0; n < LISTS; n++) {
    work->lists[n].count = 0;
    if (!make_room_for_edges(&work->lists[n], 0)) return "out of memory";
  }
  work->atoms = 0;
  for (int particle = 0; particle < given->count; particle++) {
    work->atom_of[particle] = -1;
    if (given->contributes[particle]) potential_atom(work, given, particle);
  }
  for (int shell = 0; shell < SHELLS; shell++) {
    work->shell_sizes[shell] = work->atoms;
    for (int n = 0; n < LISTS; n++) {
      const int is_wanted = LIST[n].shell == shell && LIST[n].exchanges == exchanges;
      const char *const problem = is_wanted ? list_edges(work, given, n) : NULL;
      if (problem) return problem;
    }
  }
  return NULL;
}

/* An edge's offset is its source minus its target. Its virial, -dE/dstrain, is shared equally between the two. */
static void tally(struct work *work, const struct particles *given, const struct edges *list) {
  static const int ROW[6] = {0, 1, 2, 0, 0, 1}, COLUMN[6] = {0, 1, 2, 1, 2, 2};
  const double force_unit = given->electron_volt * given->angstroms;
  for (size_t edge = 0; edge < list->count; edge++) {
    double *const source = work->tallies + work->width * (size_t)list->sources[edge];
    double *const target = work->tallies + work->width * (size_t)list->targets[edge];
    const real *const offset = list->offsets + 3 * edge, *const gradient = list->gradients + 3 * edge;
    for (int i = 0; i < 3; i++) source[i] -= gradient[i] * force_unit, target[i] += gradient[i] * force_unit;
    for (int k = 0; work->width > 3 && k < 6; k++) {
      const double both = (double)offset[ROW[k]] * gradient[COLUMN[k]] + (double)offset[COLUMN[k]] * gradient[ROW[k]];
      source[3 + k] -= both / 4 * given->electron_volt, target[3 + k] -= both / 4 * given->electron_volt;
    }
  }
}

/* The Makefile sets this, so that only the forms that will run are compiled. */
#ifndef EXCHANGES
#define EXCHANGES (ranks != NULL)
#endif

const char *potential_run(struct work *work, const struct particles *given, const struct ranks *ranks,
                          int with_virials) {
  size_t edges = 0;
  for (int n = 0; n < LISTS; n++) edges = work->lists[n].count > edges ? work->lists[n].count : edges;
  for (size_t atom = 0; atom < work->atoms; atom++) {
    if (work->labels[atom] < 0 || work->labels[atom] >= LABELS) return "an atom has no species";
  }
  const int rows = (int)(edges > work->atoms ? edges : work->atoms);
  const ptrdiff_t busiest = ranks ? ranks->largest(ranks->simulator, rows) : rows;
  const ptrdiff_t counts[] = COUNTS;
  void *const arrays[] = ARRAYS;
  current.ranks = ranks, current.has_edges = edges > 0;
  for (const struct form *form = EXCHANGES ? EXCHANGING : IN_SHELLS;; form++) { /* the last one never fails */
    void *const workspace = make_workspace(work, form->bytes(counts));
    if (!workspace) return "out of memory";
    if (!form->call(arrays, counts, workspace)) break;
  }

  for (size_t atom = 0; atom < work->shell_sizes[0]; atom++) {
    work->energies[atom] = (work->terms[atom] + potential_zero(work, work->labels[atom])) * given->electron_volt;
  }
  work->width = with_virials ? 9 : 3;
  memset(work->tallies, 0, work->atoms * work->width * sizeof(double));
  for (int n = 0; n < LISTS; n++) tally(work, given, &work->lists[n]);
  if (ranks) ranks->to_owners(ranks->simulator, work->tallies, work->width, sizeof(double));
  return NULL;
}
