// A LAPACK that misbehaves in the ways that real ones have.

#define EXPORT __attribute__((visibility("default")))

EXPORT void ilaver_(int* major, int* minor, int* patch) {
  *major = 3;
  *minor = *patch = 0;
}

// A pivot outside the matrix.
EXPORT void dgetrf_(const int* m, const int* n, double* a, const int* lda, int* pivots, int* info) {
  (void)a, (void)lda;
  for (int i = 0; i < *n; ++i) pivots[i] = *m + 1;
  *info = 0;
}

// Rounds its workspace down through a float. Its eigenvalues are what it was given beyond its need.
EXPORT void ssyevd_(const char* job, const char* triangle, const int* n, float* a, const int* lda,
                    float* values, float* work, const int* lwork, int* iwork, const int* liwork, int* info) {
  (void)job, (void)triangle, (void)a, (void)lda, (void)liwork;
  const int needed = 1 + 6 * *n + 2 * *n * *n;
  if (*lwork == -1) {
    work[0] = (float)needed;
    iwork[0] = 3 + 5 * *n;
  } else {
    for (int i = 0; i < *n; ++i) values[i] = (float)(*lwork - needed);
  }
  *info = 0;
}

// Destroys the matrix and does not converge.
EXPORT void dgesdd_(const char* job, const int* m, const int* n, double* a, const int* lda, double* s,
                    double* u, const int* ldu, double* vt, const int* ldvt, double* work, const int* lwork,
                    int* iwork, int* info) {
  (void)job, (void)m, (void)s, (void)u, (void)ldu, (void)vt, (void)ldvt, (void)iwork;
  work[0] = 1;
  *info = *lwork != -1;
  for (int i = 0; *info != 0 && i < *lda * *n; ++i) a[i] = -1;
}

// Right for a sorted diagonal matrix. Does not converge on one that begins with 0.
EXPORT void dgesvd_(const char* job_u, const char* job_vt, const int* m, const int* n, double* a,
                    const int* lda, double* s, double* u, const int* ldu, double* vt, const int* ldvt,
                    double* work, const int* lwork, int* info) {
  (void)job_u, (void)job_vt, (void)m, (void)u, (void)ldu, (void)vt, (void)ldvt;
  work[0] = 1;
  *info = *lwork != -1 && a[0] == 0;
  for (int i = 0; *lwork != -1 && i < *n; ++i) s[i] = a[i + i * *lda];
}
