#include "linalg/lapack/worker.hpp"

#include <algorithm>
#include <bit>

#include "core/text.hpp"

namespace oarlock::linalg::lapack {

Matrix Worker::buffer(Workspace& workspace, DType dtype, Index rows, Index columns) const {
  const Index leading = std::max<Index>(rows, 1);
  const Index elements = checked_product(problem_.name, leading, std::max<Index>(columns, 1));
  // OpenBLAS 0.3.21's complex gemv reads one stride past a vector, which may be a row of any matrix here.
  const Index spare = is_complex(dtype) ? std::max(problem_.a().rows, problem_.a().columns) : 0;
  const Index bytes = checked_product(problem_.name, elements + spare, bytes_of(dtype));
  return {workspace.take(bytes), dtype, rows, columns, 1, leading};
}

Matrix Worker::copy_of(const Matrix& source) const {
  const Matrix result = matrix(source.rows, source.columns);
  copy(source, result);
  return result;
}

bool Worker::can_pass(const Matrix& a) const {
  return a.row_stride == 1 && a.column_stride >= a.rows &&
         a.column_stride <= library_.max_integer() / a.columns;
}

void Worker::check_fits(Routine routine, const WorkSizes& minimum) const {
  const Index needed = std::max({minimum.work, minimum.real_work, minimum.integers});
  if (needed > library_.max_integer()) {
    fail(ErrorCode::overflow,
         "{}: {} needs a workspace of {} elements, which overflows the 32-bit integers of {}; use a 64-bit "
         "LAPACK",
         problem_.name, vendor::name_of(routine, dtype()), needed, library_.path());
  }
}

WorkSizes Worker::settle(const WorkSizes& minimum, Answers& answers) const {
  const auto larger = [&](Index least, auto& answer, DType type) {
    const Index asked = size_from_query(get({&answer, type}, 0).real(), type);
    return std::max(least, std::min(asked, library_.max_integer()));
  };
  return {larger(minimum.work, answers[0], real_type_of(dtype())),
          larger(minimum.real_work, answers[1], real_type_of(dtype())),
          larger(minimum.integers, answers[2], integer_type())};
}

Worker::Work Worker::work(const WorkSizes& sizes) const {
  return {matrix(sizes.work, 1).data, reals(sizes.real_work).data, integers(sizes.integers).data, sizes};
}

std::array<double, 2> Worker::scalar(double value) const {
  std::array<double, 2> result{value, 0};
  if (real_type_of(dtype()) == DType::f32)
    result[0] = std::bit_cast<double>(std::array{static_cast<float>(value), 0.0F});
  return result;
}

void Worker::gemm(double alpha, const Matrix& a, const Matrix& b, double beta, const Matrix& c) const {
  library_.call(Routine::gemm, dtype(), 'N', 'N', c.rows, c.columns, a.columns, scalar(alpha).data(), a.data,
                a.column_stride, b.data, b.column_stride, scalar(beta).data(), c.data, c.column_stride);
}

void Worker::throw_misbehaved(Routine routine, const char* deed, Index value) const {
  fail(ErrorCode::unavailable, "{}: {} of {} {} {}", problem_.name, vendor::name_of(routine, dtype()),
       library_.path(), deed, value);
}

}  // namespace oarlock::linalg::lapack
