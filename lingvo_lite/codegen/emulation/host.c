/* Runs a generated net on this computer. It takes the same facts.h and files as harness.c. */
#include <stdio.h>
#include <string.h>

#include "facts.h"

static uint8_t inputs[INPUT_BYTES] __attribute__((aligned(16)));
static uint8_t outputs[OUTPUT_BYTES] __attribute__((aligned(16)));

int main(void) {
  FILE *given = fopen("inputs", "rb"), *results = fopen("results", "wb");
  if (!given || !results) return 1;
  while (fread(inputs, sizeof inputs, 1, given)) {
    memset(outputs, PAINT, sizeof outputs);
    RUN_NET(inputs, outputs);
    fwrite(outputs, sizeof outputs, 1, results);
  }
  return fclose(results) != 0;
}
