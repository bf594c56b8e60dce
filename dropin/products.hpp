#pragma once

#include <algorithm>

#include "loops.hpp"
#include "oarlock_blas.h"

// Products with BLAS's arguments and their element type erased. Arguments are checked before anything else,
// and a bad one is reported by its position in the column-major Fortran call, as netlib's testers expect.

namespace oarlock::dropin {

/// A matrix as BLAS passes it. `trans` is a `CBLAS_TRANSPOSE` or `CblasPacked`.
struct Operand {
  const void* data;
  Index ld;
  int trans = CblasNoTrans;

  bool has_valid_trans() const { return trans >= CblasNoTrans && trans <= CblasConjTrans; }
  bool has_adjacent_columns(int layout) const { return (layout == CblasRowMajor) == (trans == CblasNoTrans); }
  /// These take the shape after `trans`.
  bool has_valid_ld(int layout, Index rows, Index columns) const {
    return ld >= std::max<Index>(1, has_adjacent_columns(layout) ? columns : rows);
  }
  View view(DType dtype, int layout, Index rows, Index columns) const {
    return {const_cast<void*>(data),
            dtype,
            {rows, columns},
            has_adjacent_columns(layout) ? Dims(ld, 1) : Dims(1, ld)};
  }
};

inline bool is_layout(int layout) { return layout == CblasRowMajor || layout == CblasColMajor; }

/// 'N', 'T' or 'C', in either case.
inline int trans_of(const char* letter) {
  const int upper = *letter & ~0x20;
  return upper == 'N' ? CblasNoTrans : upper == 'T' ? CblasTrans : upper == 'C' ? CblasConjTrans : 0;
}

/// 'U' or 'L', in either case.
inline int triangle_of(const char* letter) {
  const int upper = *letter & ~0x20;
  return upper == 'U' ? CblasUpper : upper == 'L' ? CblasLower : 0;
}

struct Gemm {
  DType dtype;
  int layout;
  Index m;
  Index n;
  Index k;
  Operand a;
  Operand b;
  Operand c;
  ProductOptions options;

  /// Reports the first bad argument, if there is one.
  bool is_valid(std::string_view routine, bool may_be_packed = false) const;
  bool changes_nothing() const;
};

void gemm(const Gemm& call);

/// `x.ld` and `y.ld` are the increments.
void gemv(DType dtype, int layout, Index m, Index n, const Operand& a, const Operand& x, const Operand& y,
          const ProductOptions& options);

/// One triangle of c [n, n] = alpha·a·aᵀ + beta·c, where a is [n, k] after its `trans`. For real types.
void syrk(DType dtype, int layout, int triangle, Index n, Index k, const Operand& a, const Operand& c,
          const ProductOptions& options);

/// `count` products like `call`, on these matrices. `call` is valid.
void gemm_group(const Gemm& call, Index count, const void* const* a, const void* const* b, void* const* c);

/// The steps are in elements.
void gemm_strided(const Gemm& call, Index count, Index a_step, Index b_step, Index c_step);

template <class T, class Trans>
void gemm_batch(int layout, const Trans* transa, const Trans* transb, const int* m, const int* n,
                const int* k, const T* alpha, const void* a, const int* lda, const void* b, const int* ldb,
                const T* beta, void* c, const int* ldc, int group_count, const int* group_size) {
  const auto call_of = [&](int g) {
    return Gemm{dtype_of<T>,
                layout,
                m[g],
                n[g],
                k[g],
                {nullptr, lda[g], transa[g]},
                {nullptr, ldb[g], transb[g]},
                {nullptr, ldc[g]},
                {alpha[g], beta[g]}};
  };
  if (group_count < 0) return report_bad_argument(dtype_of<T>, "GEMM_BATCH", 14);
  for (int group = 0; group < group_count; ++group) {
    if (!call_of(group).is_valid("GEMM_BATCH")) return;
    if (group_size[group] < 0) return report_bad_argument(dtype_of<T>, "GEMM_BATCH", 15);
  }
  Index first = 0;
  for (int group = 0; group < group_count; first += group_size[group++]) {
    gemm_group(call_of(group), group_size[group], static_cast<const void* const*>(a) + first,
               static_cast<const void* const*>(b) + first, static_cast<void* const*>(c) + first);
  }
}

// MKL's packed products.

std::size_t packed_bytes(DType dtype, int identifier, Index m, Index n, Index k);
void pack_operand(DType dtype, int layout, int identifier, Index m, Index n, Index k, double alpha,
                  const Operand& source, void* packed);
void gemm_compute(const Gemm& call);

}  // namespace oarlock::dropin
