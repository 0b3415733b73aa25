/* An example: prints the keywords that ${PREFIX}_listen hears in a WAV file. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../${PREFIX}.h"

#define PCM 1
#define EXTENSIBLE 0xFFFE
#define CHUNK_SAMPLES (${MACRO}_SAMPLE_RATE / 100)

static const char *path;
static FILE *file;

static void require(int holds, const char *problem) {
  if (holds) return;
  fprintf(stderr, "%s %s.\n", path, problem);
  exit(1);
}

/* Reads a little-endian number, which is 0 behind the end of the file. */
static unsigned long read_number(int bytes) {
  unsigned long value = 0;
  for (int i = 0; i < bytes; i++) value |= (unsigned long)(getc(file) & 255) << 8 * i;
  return feof(file) || ferror(file) ? 0 : value;
}

static void skip(unsigned long bytes) {
  while (bytes-- && getc(file) != EOF) continue;
}

/* Reads a "fmt " chunk of `size` bytes, and returns the number of channels. */
static long read_format(unsigned long size) {
  require(size >= 16, "has a damaged header");
  unsigned long format = read_number(2);
  const unsigned long channels = read_number(2), rate = read_number(4);
  skip(6);
  const unsigned long bits = read_number(2);
  const int is_extensible = format == EXTENSIBLE && size >= 26;
  if (is_extensible) {
    skip(8);
    format = read_number(2);
  }
  skip(size - (is_extensible ? 26 : 16) + size % 2);
  require(channels && !feof(file), "has a damaged header");
  if (format == PCM && bits == 16 && rate == ${MACRO}_SAMPLE_RATE) return (long)channels;
  fprintf(stderr,
          "%s has %lu-bit %s samples at %lu Hz, but the model takes 16-bit PCM at %ld Hz.\n"
          "Convert it: sox IN.wav -e signed -b 16 -r %ld OUT.wav\n",
          path, bits, format == PCM ? "PCM" : "float or compressed", rate,
          (long)${MACRO}_SAMPLE_RATE, (long)${MACRO}_SAMPLE_RATE);
  exit(1);
}

/* Reads up to the first sample, and returns how many samples each channel has. */
static unsigned long read_header(long *channels) {
  char id[12];
  const int is_riff = fread(id, 12, 1, file) && !memcmp(id, "RIFF", 4);
  require(is_riff && !memcmp(id + 8, "WAVE", 4), "is not a WAV file");
  for (*channels = 0;;) {
    require(fread(id, 4, 1, file) == 1, "ends before its sound begins");
    const unsigned long size = read_number(4);
    if (!memcmp(id, "fmt ", 4)) {
      *channels = read_format(size);
    } else if (!memcmp(id, "data", 4)) {
      require(*channels > 0, "has a damaged header");
      return size / 2 / (unsigned long)*channels;
    } else {
      skip(size + size % 2);
    }
  }
}

/* Returns the mean of all channels. */
static int16_t read_sample(long channels) {
  long sum = 0;
  for (long i = 0; i < channels; i++) sum += (long)(read_number(2) ^ 0x8000) - 0x8000;
  return (int16_t)(sum / channels);
}

/* This is all that firmware does, with each buffer that the microphone fills. */
static void hear(const int16_t *pcm, int count) {
  static double samples;
  samples += count;
  for (int word = ${PREFIX}_listen(pcm, count); word >= 0; word = ${PREFIX}_listen(NULL, 0))
    printf("%.2f s: %s\n", samples / ${MACRO}_SAMPLE_RATE, ${PREFIX}_labels[word]);
}

int main(int argc, char **argv) {
  static int16_t pcm[CHUNK_SAMPLES];
  path = argc == 2 ? argv[1] : "This program";
  require(argc == 2, "takes the path of one WAV file");
  require((file = fopen(path, "rb")) != NULL, "cannot be opened");
  long channels;
  int count = 0;
  for (unsigned long left = read_header(&channels); left > 0; left--) {
    pcm[count] = read_sample(channels);
    if (feof(file) || ferror(file)) break; /* A recorder may not have known the length. */
    if (++count < CHUNK_SAMPLES) continue;
    hear(pcm, count);
    count = 0;
  }
  hear(pcm, count);
  /* A word is heard a moment after it ends, so a second of silence follows the file. */
  memset(pcm, 0, sizeof pcm);
  for (int i = 0; i < 100; i++) hear(pcm, CHUNK_SAMPLES);
  return fclose(file);
}
