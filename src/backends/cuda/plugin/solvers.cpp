// cuSOLVER, and the batched LAPACK routines that are in cuBLAS.

#include "backends/cuda/plugin/queue.hpp"

namespace oarlock::cuda {
namespace {

#define OARLOCK_ROUTINES(Name, RealPart, t, sy, org)                                     \
  struct Name {                                                                          \
    using Real = RealPart;                                                               \
    static constexpr auto getrf_batched = cublas##t##getrfBatched;                       \
    static constexpr auto getrf_size = cusolverDn##t##getrf_bufferSize;                  \
    static constexpr auto getrf = cusolverDn##t##getrf;                                  \
    static constexpr auto trsm_batched = cublas##t##trsmBatched;                         \
    static constexpr auto trsm = cublas##t##trsm_v2;                                     \
    static constexpr auto potrf_batched = cusolverDn##t##potrfBatched;                   \
    static constexpr auto potrf_size = cusolverDn##t##potrf_bufferSize;                  \
    static constexpr auto potrf = cusolverDn##t##potrf;                                  \
    static constexpr auto geqrf_batched = cublas##t##geqrfBatched;                       \
    static constexpr auto geqrf_size = cusolverDn##t##geqrf_bufferSize;                  \
    static constexpr auto geqrf = cusolverDn##t##geqrf;                                  \
    static constexpr auto orgqr_size = cusolverDn##t##org##qr_bufferSize;                \
    static constexpr auto orgqr = cusolverDn##t##org##qr;                                \
    static constexpr auto syevj_batched_size = cusolverDn##t##sy##evjBatched_bufferSize; \
    static constexpr auto syevj_batched = cusolverDn##t##sy##evjBatched;                 \
    static constexpr auto syevd_size = cusolverDn##t##sy##evd_bufferSize;                \
    static constexpr auto syevd = cusolverDn##t##sy##evd;                                \
    static constexpr auto gesvdj_batched_size = cusolverDn##t##gesvdjBatched_bufferSize; \
    static constexpr auto gesvdj_batched = cusolverDn##t##gesvdjBatched;                 \
    static constexpr auto gesvd_size = cusolverDn##t##gesvd_bufferSize;                  \
    static constexpr auto gesvd = cusolverDn##t##gesvd;                                  \
  }
OARLOCK_ROUTINES(Single, float, S, sy, org);
OARLOCK_ROUTINES(Double, double, D, sy, org);
OARLOCK_ROUTINES(Complex, float, C, he, ung);
OARLOCK_ROUTINES(DoubleComplex, double, Z, he, ung);
#undef OARLOCK_ROUTINES

/// Calls `body.operator()<Routines, T>()`.
template <class Body>
void with_routines(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::f32: return body.template operator()<Single, float>();
    case DType::f64: return body.template operator()<Double, double>();
    case DType::c64: return body.template operator()<Complex, cuComplex>();
    default: return body.template operator()<DoubleComplex, cuDoubleComplex>();
  }
}

constexpr cublasFillMode_t lower = CUBLAS_FILL_MODE_LOWER;

/// The batched routines are written for many small matrices, and a loop beats them on a few large ones.
bool suits_batched(const Dense& a) {
  return a.count > 1 && std::max(a.rows, a.columns) <= std::min(512, 32 * a.count);
}

cusolverEigMode_t job_for(bool with_vectors) {
  return with_vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
}

}  // namespace

cusolverDnHandle_t CudaQueue::solver() {
  auto& handle = handles().solver;
  if (handle == nullptr) OARLOCK_CALL(cusolverDnCreate, handle.address());
  OARLOCK_CALL(cusolverDnSetStream, handle, stream_);
  return handle;
}

template <class T>
T** CudaQueue::addresses_of(const Dense& matrices, Workspace& workspace) {
  void** addresses = workspace.take<void*>(matrices.count);
  launch(ListAddresses{addresses, matrices.data, matrices.step * Index{sizeof(T)}}, matrices.count);
  return reinterpret_cast<T**>(addresses);
}

void CudaQueue::getrf(const Dense& a, const Dense& pivots, std::int32_t* info) {
  with_routines(a.dtype, [&]<class R, class T>() {
    Workspace workspace(*this);
    if (a.rows == a.columns && suits_batched(a)) {
      return OARLOCK_CALL(R::getrf_batched, blas(), a.rows, addresses_of<T>(a, workspace), a.rows,
                          pivots.matrix<int>(0), info, a.count);
    }
    int size = 0;
    OARLOCK_CALL(R::getrf_size, solver(), a.rows, a.columns, a.matrix<T>(0), a.rows, &size);
    T* work = workspace.take<T>(Index{size} + 1);
    for (int i = 0; i < a.count; ++i)
      OARLOCK_CALL(R::getrf, solver(), a.rows, a.columns, a.matrix<T>(i), a.rows, work, pivots.matrix<int>(i),
                   info + i);
  });
}

void CudaQueue::trsm(const Dense& a, const TriangularSystem& system, const Dense& b) {
  const cublasFillMode_t triangle = system.upper ? CUBLAS_FILL_MODE_UPPER : lower;
  const cublasOperation_t operation = operation_of(system.transpose);
  const cublasDiagType_t diagonal = system.unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
  with_routines(a.dtype, [&]<class R, class T>() {
    T one{};
    *reinterpret_cast<typename R::Real*>(&one) = 1;
    Workspace workspace(*this);
    if (suits_batched(a)) {
      return OARLOCK_CALL(R::trsm_batched, blas(), CUBLAS_SIDE_LEFT, triangle, operation, diagonal, b.rows,
                          b.columns, &one, addresses_of<T>(a, workspace), a.rows,
                          addresses_of<T>(b, workspace), b.rows, a.count);
    }
    for (int i = 0; i < a.count; ++i) {
      OARLOCK_CALL(R::trsm, blas(), CUBLAS_SIDE_LEFT, triangle, operation, diagonal, b.rows, b.columns, &one,
                   a.matrix<T>(i), a.rows, b.matrix<T>(i), b.rows);
    }
  });
}

void CudaQueue::potrf(const Dense& a, std::int32_t* info) {
  with_routines(a.dtype, [&]<class R, class T>() {
    Workspace workspace(*this);
    if (suits_batched(a))
      return OARLOCK_CALL(R::potrf_batched, solver(), lower, a.rows, addresses_of<T>(a, workspace), a.rows,
                          info, a.count);
    int size = 0;
    OARLOCK_CALL(R::potrf_size, solver(), lower, a.rows, a.matrix<T>(0), a.rows, &size);
    T* work = workspace.take<T>(Index{size} + 1);
    for (int i = 0; i < a.count; ++i)
      OARLOCK_CALL(R::potrf, solver(), lower, a.rows, a.matrix<T>(i), a.rows, work, size, info + i);
  });
}

void CudaQueue::geqrf(const Dense& a, const Dense& taus) {
  with_routines(a.dtype, [&]<class R, class T>() {
    Workspace workspace(*this);
    if (suits_batched(a)) {
      int bad_argument = 0;  // This routine's info is on the host.
      OARLOCK_CALL(R::geqrf_batched, blas(), a.rows, a.columns, addresses_of<T>(a, workspace), a.rows,
                   addresses_of<T>(taus, workspace), &bad_argument, a.count);
      if (bad_argument != 0) check(CUBLAS_STATUS_INVALID_VALUE, "geqrfBatched");
      return;
    }
    int size = 0;
    OARLOCK_CALL(R::geqrf_size, solver(), a.rows, a.columns, a.matrix<T>(0), a.rows, &size);
    T* work = workspace.take<T>(Index{size} + 1);
    int* info = workspace.take<int>(1);
    for (int i = 0; i < a.count; ++i)
      OARLOCK_CALL(R::geqrf, solver(), a.rows, a.columns, a.matrix<T>(i), a.rows, taus.matrix<T>(i), work,
                   size, info);
  });
}

void CudaQueue::orgqr(const Dense& q, const Dense& taus) {
  with_routines(q.dtype, [&]<class R, class T>() {
    Workspace workspace(*this);
    int size = 0;
    OARLOCK_CALL(R::orgqr_size, solver(), q.rows, q.columns, taus.rows, q.matrix<T>(0), q.rows,
                 taus.matrix<T>(0), &size);
    T* work = workspace.take<T>(Index{size} + 1);
    int* info = workspace.take<int>(1);
    for (int i = 0; i < q.count; ++i) {
      OARLOCK_CALL(R::orgqr, solver(), q.rows, q.columns, taus.rows, q.matrix<T>(i), q.rows,
                   taus.matrix<T>(i), work, size, info);
    }
  });
}

void CudaQueue::syev(const Dense& a, const Dense& values, bool with_vectors, std::int32_t* info) {
  const cusolverEigMode_t job = job_for(with_vectors);
  with_routines(a.dtype, [&]<class R, class T>() {
    using Real = typename R::Real;
    Workspace workspace(*this);
    int size = 0;
    if (a.count > 1 && a.rows <= largest_for_jacobi) {
      // By default it iterates to the type's epsilon, and sorts the values.
      Owned<syevjInfo_t, cusolverDnDestroySyevjInfo> settings;
      OARLOCK_CALL(cusolverDnCreateSyevjInfo, settings.address());
      OARLOCK_CALL(R::syevj_batched_size, solver(), job, lower, a.rows, a.matrix<T>(0), a.rows,
                   values.matrix<Real>(0), &size, settings, a.count);
      return OARLOCK_CALL(R::syevj_batched, solver(), job, lower, a.rows, a.matrix<T>(0), a.rows,
                          values.matrix<Real>(0), workspace.take<T>(Index{size} + 1), size, info, settings,
                          a.count);
    }
    OARLOCK_CALL(R::syevd_size, solver(), job, lower, a.rows, a.matrix<T>(0), a.rows, values.matrix<Real>(0),
                 &size);
    T* work = workspace.take<T>(Index{size} + 1);
    for (int i = 0; i < a.count; ++i) {
      OARLOCK_CALL(R::syevd, solver(), job, lower, a.rows, a.matrix<T>(i), a.rows, values.matrix<Real>(i),
                   work, size, info + i);
    }
  });
}

void CudaQueue::gesvd(const Dense& a, const Dense& values, const Dense& u, const Dense& vh,
                      std::int32_t* info) {
  const signed char job = u.columns == 0 ? 'N' : u.columns == u.rows ? 'A' : 'S';
  with_routines(a.dtype, [&]<class R, class T>() {
    using Real = typename R::Real;
    Workspace workspace(*this);
    int size = 0;
    OARLOCK_CALL(R::gesvd_size, solver(), a.rows, a.columns, &size);
    T* work = workspace.take<T>(Index{size} + 1);
    Real* unconverged = workspace.take<Real>(5 * Index{a.columns});
    for (int i = 0; i < a.count; ++i) {
      OARLOCK_CALL(R::gesvd, solver(), job, job, a.rows, a.columns, a.matrix<T>(i), a.rows,
                   values.matrix<Real>(i), u.matrix<T>(i), u.rows, vh.matrix<T>(i), vh.rows, work, size,
                   unconverged, info + i);
    }
  });
}

void CudaQueue::gesvdj(const Dense& a, const Dense& values, const Dense& u, const Dense& v, bool with_vectors,
                       std::int32_t* info) {
  const cusolverEigMode_t job = job_for(with_vectors);
  Owned<gesvdjInfo_t, cusolverDnDestroyGesvdjInfo> settings;
  OARLOCK_CALL(cusolverDnCreateGesvdjInfo, settings.address());
  with_routines(a.dtype, [&]<class R, class T>() {
    using Real = typename R::Real;
    Workspace workspace(*this);
    int size = 0;
    OARLOCK_CALL(R::gesvdj_batched_size, solver(), job, a.rows, a.columns, a.matrix<T>(0), a.rows,
                 values.matrix<Real>(0), u.matrix<T>(0), u.rows, v.matrix<T>(0), v.rows, &size, settings,
                 a.count);
    OARLOCK_CALL(R::gesvdj_batched, solver(), job, a.rows, a.columns, a.matrix<T>(0), a.rows,
                 values.matrix<Real>(0), u.matrix<T>(0), u.rows, v.matrix<T>(0), v.rows,
                 workspace.take<T>(Index{size} + 1), size, info, settings, a.count);
  });
}

}  // namespace oarlock::cuda
