#include <stdlib.h>
#include <string.h>

#include "KIM_CollectionItemType.h"
#include "KIM_ModelHeaders.h"

/* A *particle* is numbered as the simulator has it, and an *atom* by its place in the shells. */

struct edges {
  size_t count, room;
  int32_t *sources, *targets;
  real *offsets, *gradients; /* the gradients stay 0 if the model does not read this list's offsets */
};

/* The memory of a step, which is kept for the next one. */
struct work {
  size_t shell_sizes[SHELLS], atoms, room;
  int32_t *atom_of; /* for each particle; -1 if it is in no shell */
  int32_t *particle_of, *labels, *numbers; /* for each atom; `numbers` is 0, 1, 2, ... */
  real *energies;
  struct edges lists[LISTS];
  void *workspace;
  size_t workspace_bytes;
};

/* What the simulator gives, in its own units. */
struct particles {
  const KIM_ModelComputeArguments *arguments;
  int count;
  const int *labels, *contributes;
  const double *positions;
  double angstroms; /* in its unit of length */
};

/* If memory runs out, the array stays as it is, and `*failed` is set. */
static void *resized(void *array, size_t bytes, int *failed) {
  void *const larger = realloc(array, bytes);
  *failed |= !larger;
  return larger ? larger : array;
}

static int make_room_for_atoms(struct work *work, size_t count) {
  if (count <= work->room) return 1;
  const size_t room = count + count / 8;
  int failed = 0;
  work->atom_of = resized(work->atom_of, room * sizeof(int32_t), &failed);
  work->particle_of = resized(work->particle_of, room * sizeof(int32_t), &failed);
  work->labels = resized(work->labels, room * sizeof(int32_t), &failed);
  work->numbers = resized(work->numbers, room * sizeof(int32_t), &failed);
  work->energies = resized(work->energies, room * sizeof(real), &failed);
  if (!failed) work->room = room;
  return !failed;
}

static int make_room_for_edges(struct edges *list, size_t count) {
  if (count <= list->room) return 1;
  const size_t room = count + count / 4;
  int failed = 0;
  list->sources = resized(list->sources, room * sizeof(int32_t), &failed);
  list->targets = resized(list->targets, room * sizeof(int32_t), &failed);
  list->offsets = resized(list->offsets, 3 * room * sizeof(real), &failed);
  list->gradients = resized(list->gradients, 3 * room * sizeof(real), &failed);
  if (failed) return 0;
  memset(list->gradients + 3 * list->room, 0, 3 * (room - list->room) * sizeof(real));
  list->room = room;
  return 1;
}

static int make_workspace(struct work *work, size_t bytes) {
  if (bytes <= work->workspace_bytes) return 1;
  free(work->workspace);
  work->workspace = malloc(bytes + bytes / 8);
  work->workspace_bytes = work->workspace ? bytes + bytes / 8 : 0;
  return work->workspace != NULL;
}

static void free_work(struct work *work) {
  for (int n = 0; n < LISTS; n++) {
    const struct edges *const list = &work->lists[n];
    free(list->sources), free(list->targets), free(list->offsets), free(list->gradients);
  }
  free(work->atom_of), free(work->particle_of), free(work->labels), free(work->numbers);
  free(work->energies), free(work->workspace);
}

/* The particle's atom. One that has none yet joins the shell that is being filled. */
static int32_t atom_for(struct work *work, const struct particles *given, int particle) {
  if (work->atom_of[particle] < 0) {
    const int32_t atom = (int32_t)work->atoms++;
    work->atom_of[particle] = work->numbers[atom] = atom;
    work->particle_of[atom] = particle;
    work->labels[atom] = given->labels[particle];
  }
  return work->atom_of[particle];
}

/* These give NULL, or what went wrong. */

static const char *list_edges(struct work *work, const struct particles *given, int n) {
  struct edges *const list = &work->lists[n];
  const double reach = LIST[n].cutoff * LIST[n].cutoff;
  list->count = 0;
  for (size_t target = 0; target < work->shell_sizes[LIST[n].shell]; target++) {
    const int particle = work->particle_of[target];
    const double *const centre = given->positions + 3 * (size_t)particle;
    const int *near;
    int count;
    if (KIM_ModelComputeArguments_GetNeighborList(given->arguments, 0, particle, &count, &near)) {
      return "the simulator has no neighbour list for an atom";
    }
    if (!make_room_for_edges(list, list->count + (size_t)count)) return "out of memory";
    for (int k = 0; k < count; k++) {
      if (near[k] < 0 || near[k] >= given->count) return "a neighbour is no particle";
      const double *const other = given->positions + 3 * (size_t)near[k];
      double offset[3];
      for (int i = 0; i < 3; i++) offset[i] = (other[i] - centre[i]) * given->angstroms;
      if (offset[0] * offset[0] + offset[1] * offset[1] + offset[2] * offset[2] >= reach) continue;
      const size_t edge = list->count++;
      list->sources[edge] = atom_for(work, given, near[k]);
      list->targets[edge] = (int32_t)target;
      for (int i = 0; i < 3; i++) list->offsets[3 * edge + i] = (real)offset[i];
    }
  }
  return NULL;
}

static const char *fill_shells(struct work *work, const struct particles *given) {
  if (!make_room_for_atoms(work, (size_t)given->count)) return "out of memory";
  work->atoms = 0;
  for (int particle = 0; particle < given->count; particle++) {
    work->atom_of[particle] = -1;
    if (given->contributes[particle]) atom_for(work, given, particle);
  }
  for (int shell = 0; shell < SHELLS; shell++) {
    work->shell_sizes[shell] = work->atoms;
    for (int n = 0; n < LISTS; n++) {
      const char *const problem = LIST[n].shell == shell ? list_edges(work, given, n) : NULL;
      if (problem) return problem;
    }
  }
  return NULL;
}
