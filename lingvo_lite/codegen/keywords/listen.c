/* Flash: 640 bytes. */
/* Define this to be called before the model, after it, and after the detector. */
#ifndef ${MACRO}_LISTEN_MARK
#define ${MACRO}_LISTEN_MARK()
#endif

/* A count below zero stands for a gap: that many samples or frames are skipped first. */
static struct {
  int32_t sample_count, frame_count;
  float threshold; /* What the firmware has set, or 0. */
  float band_means[BAND_MEANS];
  struct detector detector;
  feature frames[INPUT_FRAMES * MEL_BINS];
  logit logits[CLASSES];
  int16_t samples[FRAME_LENGTH];
  class_index queue[QUEUE_LENGTH]; /* A ring of the keywords that wait to be returned. */
  uint8_t queue_start, queue_count, has_started;
} listener;

/* Starts as if a clip of silence had just passed, so that a word at the very start is heard. */
static NOINLINE void start_listening(union arena *arena) {
  const float threshold = listener.threshold;
  ${PREFIX}_reset();
  memset(&listener, 0, sizeof listener);
  listener.threshold = threshold;
  for (int i = 0; i < INPUT_FRAMES * MEL_BINS; i++) listener.frames[i] = SILENT_FEATURE;
  for (int32_t left = SILENT_RUNS; left > 0; left--)
    run_layers($MEMORY, listener.frames, listener.logits);
  listener.frame_count = KEPT_FRAMES;
  listener.detector.held = -1;
  listener.has_started = 1;
}

static int take_from_queue(void) {
  if (!listener.queue_count) return -1;
  listener.queue_count--;
  return listener.queue[listener.queue_start++ % QUEUE_LENGTH];
}

static NOINLINE void finish_frame(union arena *arena) {
  /* Between two runs of the model, its arena is free. */
  float *const scratch = arena->floats;
  /* A frame that the model skips still moves the means. A later one overwrites its features. */
  const int32_t row = listener.frame_count < 0 ? 0 : listener.frame_count;
  mel_features(listener.samples, (struct complex_float *)scratch, listener.band_means,
               listener.frames + row * MEL_BINS);
  if (++listener.frame_count < INPUT_FRAMES) return;

  ${MACRO}_LISTEN_MARK();
  run_layers($MEMORY, listener.frames, listener.logits);
  ${MACRO}_LISTEN_MARK();
  const float threshold = listener.threshold > 0 ? listener.threshold : ${MACRO}_THRESHOLD;
  const int heard = detect(&listener.detector, listener.logits, threshold, scratch);
  if (heard >= 0) {
    if (listener.queue_count == QUEUE_LENGTH) take_from_queue();
    const int place = (listener.queue_start + listener.queue_count++) % QUEUE_LENGTH;
    listener.queue[place] = (class_index)heard;
  }
  ${MACRO}_LISTEN_MARK();
#if KEPT_FRAMES > 0
  memmove(listener.frames, listener.frames + (INPUT_FRAMES - KEPT_FRAMES) * MEL_BINS,
          sizeof(feature) * KEPT_FRAMES * MEL_BINS);
#endif
  listener.frame_count = KEPT_FRAMES;
}

static NOINLINE int listen_with(union arena *arena, const int16_t *pcm, int count) {
  if (!listener.has_started) start_listening(arena);
  while (count > 0) {
    const int32_t place = listener.sample_count, needed = place < 0 ? -place : FRAME_LENGTH - place;
    const int taken = needed < count ? (int)needed : count;
    if (place >= 0) memmove(listener.samples + place, pcm, sizeof *pcm * (size_t)taken);
    pcm += taken;
    count -= taken;
    if ((listener.sample_count += taken) < FRAME_LENGTH) continue;
    finish_frame(arena);
#if KEPT_SAMPLES > 0
    memmove(listener.samples, listener.samples + (FRAME_LENGTH - KEPT_SAMPLES),
            sizeof *pcm * KEPT_SAMPLES);
#endif
    listener.sample_count = KEPT_SAMPLES;
  }
  return take_from_queue();
}

int ${PREFIX}_listen(const int16_t *pcm, int count) { return listen_with(&own_arena, pcm, count); }

int ${PREFIX}_listen_in(void *arena, size_t arena_bytes, const int16_t *pcm, int count) {
  return suits(arena, arena_bytes) ? listen_with((union arena *)arena, pcm, count) : -2;
}

void ${PREFIX}_set_threshold(float threshold) { listener.threshold = threshold; }

float ${PREFIX}_score(int label) {
  const int is_known = listener.has_started && label >= 0 && label < CLASSES;
  return is_known ? listener.detector.scores[label] : 0;
}
