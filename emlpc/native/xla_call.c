/* A program as a handler of XLA's foreign function interface. It comes after that interface's `c_api.h`.

   The first operand is int32: the number of threads, and then the call's `sizes`. The others are the call's
   `arrays`, but for its results, which come first there. One more result is 0, unless a table failed. */

#include <stdlib.h>

int model_run(const struct call *call, int thread);
int model_bad_index(const struct call *call);
ptrdiff_t model_workspace(const ptrdiff_t *sizes, int threads);

/* Fresh memory is slow to touch, so one workspace is kept between calls. Its numbers start after 64 bytes. */
struct workspace {
  size_t bytes;
};

static _Atomic(struct workspace *) spare_workspace;

static struct workspace *taken_workspace(size_t bytes) {
  struct workspace *held = atomic_exchange(&spare_workspace, NULL);
  if (held && bytes <= held->bytes && held->bytes / 8 <= bytes + (1 << 24)) return held;
  free(held);
  bytes = (bytes + bytes / 8 + 63) / 64 * 64;
  if ((held = aligned_alloc(64, 64 + bytes))) held->bytes = bytes;
  return held;
}

static XLA_FFI_Error *failure(const XLA_FFI_CallFrame *frame, XLA_FFI_Error_Code code, const char *message) {
  XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL, message, code};
  return frame->api->XLA_FFI_Error_Create(&error);
}

static XLA_FFI_Error *execute(const XLA_FFI_CallFrame *frame) {
  XLA_FFI_Buffer **operands = (XLA_FFI_Buffer **)frame->args.args;
  XLA_FFI_Buffer **results = (XLA_FFI_Buffer **)frame->rets.rets;
  const ptrdiff_t sets = operands[0]->dims[0] - 1, written = frame->rets.size - 1;
  const int32_t *header = operands[0]->data;
  ptrdiff_t sizes[sets];
  void *arrays[written + frame->args.size];
  int is_in_order = 1;
  for (ptrdiff_t k = 0; k < sets; k++) is_in_order &= (sizes[k] = header[1 + k]) >= 0;
  for (ptrdiff_t k = 0; k < written; k++) arrays[k] = results[k]->data;
  for (ptrdiff_t k = 1; k < frame->args.size; k++) arrays[written + k - 1] = operands[k]->data;

  struct call call = {arrays, sizes, NULL, header[0], NULL, NULL};
  if (!is_in_order || model_bad_index(&call))
    return failure(frame, XLA_FFI_Error_Code_INVALID_ARGUMENT,
                   "native code needs a batch as `model.batch` makes it: each index and label within its "
                   "range, computed edges sorted by target, and the padding last");

  struct workspace *held = taken_workspace(model_workspace(sizes, call.threads) * sizeof(real));
  if (!held) return failure(frame, XLA_FFI_Error_Code_RESOURCE_EXHAUSTED, "native code is out of memory");
  call.workspace = (real *)((char *)held + 64);
  *(int32_t *)results[written]->data = run_in_team(model_run, &call);
  free(atomic_exchange(&spare_workspace, held));
  return NULL;
}

EXPORTED XLA_FFI_Error *xla_handler(XLA_FFI_CallFrame *frame) {
  if (!frame->extension_start || frame->extension_start->type != XLA_FFI_Extension_Metadata)
    return execute(frame);
  /* XLA only asks which version of the interface this is. */
  XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
  metadata->api_version =
      (XLA_FFI_Api_Version){XLA_FFI_Api_Version_STRUCT_SIZE, NULL, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
  metadata->traits = 0;
  return NULL;
}
