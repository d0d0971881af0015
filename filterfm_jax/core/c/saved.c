/* A state as bytes that say what they are: a label, the state, and a checksum of both. Every word
 * is in the machine's byte order, which is little-endian wherever the ports run. */

#define SAVED_MARK 0x534d4646u /* "FFMS" */
#define SAVED_VERSION 1u       /* It goes up when a released state's layout changes. */
#define EMPTY_HASH UINT64_C(0xcbf29ce484222325)

typedef struct {
  uint32_t mark, version, weights[2], channels, inputs, floats;
} Label;

/* Like FNV-1a, but on words. It finds accidents, and is no defence against forgery. */
static uint64_t hashed(uint64_t hash, const void *words, size_t count) {
  for (size_t i = 0; i < count; i++) {
    uint32_t word;
    memcpy(&word, (const char *)words + i * sizeof word, sizeof word);
    hash = (hash ^ word) * UINT64_C(0x100000001b3);
  }
  return hash;
}

static uint64_t hashed_layer(uint64_t hash, const Dense *d) {
  hash = hashed(hash, d->bias, (size_t)d->outputs);
  return hashed(hash, d->kernel, (size_t)(d->inputs * d->outputs));
}

static Label label_of(const ffm_filter *f) {
  const uint32_t settings[] = {(uint32_t)f->lags, (uint32_t)f->memory_rows};
  uint64_t hash = hashed(EMPTY_HASH, settings, FLOATS(settings));
  for (int k = 0; k < f->layers; k++) hash = hashed_layer(hash, f->encoder + k);
  hash = hashed_layer(hashed_layer(hashed_layer(hash, &f->cell), &f->heads), &f->prior);
  const Label label = {SAVED_MARK,
                       SAVED_VERSION,
                       {(uint32_t)hash, (uint32_t)(hash >> 32)},
                       (uint32_t)f->channels,
                       (uint32_t)f->inputs,
                       (uint32_t)f->state_floats};
  return label;
}

ffm_status ffm_save(const ffm_filter *f, const void *state, size_t state_bytes, void *saved,
                    size_t saved_bytes) {
  const ffm_status status = ffm_check(f, state, state_bytes);
  if (status) return status;
  if (!saved || saved_bytes < state_bytes + FFM_SAVED_EXTRA_BYTES) return FFM_WRONG_ARGUMENT;
  const Label label = label_of(f);
  memcpy(saved, &label, sizeof label);
  memcpy((char *)saved + sizeof label, state, state_bytes);
  const uint64_t checksum = hashed(EMPTY_HASH, saved, FLOATS(Label) + f->state_floats);
  memcpy((char *)saved + sizeof label + state_bytes, &checksum, sizeof checksum);
  return FFM_OK;
}

ffm_status ffm_restore(const ffm_filter *f, void *state, size_t state_bytes, const void *saved,
                       size_t saved_bytes) {
  if (!f || !state || state_bytes != ffm_state_bytes(f)) return FFM_WRONG_ARGUMENT;
  Label label;
  uint64_t checksum;
  if (!saved || saved_bytes < FFM_SAVED_EXTRA_BYTES) return FFM_NOT_A_STATE;
  memcpy(&label, saved, sizeof label);
  if (label.mark != SAVED_MARK) return FFM_NOT_A_STATE;
  if (label.version != SAVED_VERSION) return FFM_OTHER_VERSION;
  if (label.floats > (saved_bytes - FFM_SAVED_EXTRA_BYTES) / sizeof(float))
    return FFM_DAMAGED_STATE;
  const char *body = (const char *)saved + sizeof label;
  memcpy(&checksum, body + label.floats * sizeof(float), sizeof checksum);
  if (checksum != hashed(EMPTY_HASH, saved, FLOATS(Label) + label.floats)) return FFM_DAMAGED_STATE;
  const Label own = label_of(f);
  if (memcmp(label.weights, own.weights, sizeof own.weights)) return FFM_OTHER_WEIGHTS;
  if (label.channels != own.channels || label.inputs != own.inputs) return FFM_OTHER_SHAPE;
  if (label.floats != own.floats) return FFM_OTHER_VERSION;
  memcpy(state, body, state_bytes);
  return FFM_OK;
}
