/* A C program that links the library, and has a xerbla of its own. */

#include <oarlock_blas.h>
#include <stdio.h>
#include <string.h>

static char reported[64];

__attribute__((visibility("default"))) void xerbla_(const char* name, const int* position, size_t length) {
  snprintf(reported, sizeof(reported), "%.*s:%d", (int)length, name, *position);
}

int main(void) {
  const float x[] = {1, 2};
  const float w[] = {3, 4};
  float y = -1;
  cblas_sgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, 1, 1, 2, 1, x, 1, w, 1, 0, &y, 1);
  if (strcmp(reported, "SGEMM :10") != 0 || y != -1) return 1;

  float* packed = cblas_sgemm_alloc(CblasBMatrix, 1, 1, 2);
  cblas_sgemm_pack(CblasRowMajor, CblasBMatrix, CblasNoTrans, 1, 1, 2, 1, w, 1, packed);
  cblas_sgemm_compute(CblasRowMajor, CblasNoTrans, CblasPacked, 1, 1, 2, x, 2, packed, 0, 0, &y, 1);
  cblas_sgemm_free(packed);
  return y == 11 ? 0 : 2;
}
