#pragma once

#include <oarlock/oarlock.h>
#include <stdio.h>
#include <string.h>

static int failures = 0;

static void expect(int holds, const char* text, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s (last error: %s)\n", line, text, oarlock_last_error());
  ++failures;
}

static int equal(const float* actual, const float* expected, size_t count) {
  while (count > 0 && actual[count - 1] == expected[count - 1]) --count;
  return count == 0;
}

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define SUCCEEDS(call) EXPECT((call) == OARLOCK_OK)
#define REFUSES(call, status, words) EXPECT((call) == (status) && strstr(oarlock_last_error(), words) != NULL)
#define HOLDS(array, ...) EXPECT(equal(array, (float[]){__VA_ARGS__}, sizeof(array) / sizeof(float)))
