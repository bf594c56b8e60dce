#include "backends/cuda/product_plan.hpp"

#include <algorithm>

#include "backends/vendor/blas_matrix.hpp"

namespace oarlock::cuda {
namespace {

constexpr Index any_ld = std::numeric_limits<Index>::max();

GemmOperand operand_of(const Matrix& matrix, Index rows, Index columns) {
  const BlasForm form = BlasForm::of(matrix, rows, columns, any_ld).value();
  return {matrix.data, matrix.dtype, static_cast<Transpose>(form.trans), form.ld};
}

/// The longest axis that cuBLAS can step along, or -1.
int axis_to_step_along(const Batch& batch) {
  int best = -1;
  for (int axis = 0; axis < batch.rank(); ++axis) {
    const bool goes_forward = std::ranges::min(batch.stride(axis)) >= 0;
    if (goes_forward && batch.length(axis) > (best < 0 ? 1 : batch.length(best))) best = axis;
  }
  return best;
}

}  // namespace

ProductTypes plan_types(const Product& product) {
  const DType a = product.a.dtype, b = product.b.dtype, c = product.c.dtype;
  if (product.arithmetic == Arithmetic::bf16) return {DType::bf16, c};
  if (a == b && (c == a || c == DType::f32)) return {a, c};
  return {a == b ? a : DType::f32, DType::f32};
}

bool is_blas_matrix(const Matrix& matrix, Index rows, Index columns) {
  return BlasForm::of(matrix, rows, columns, any_ld).has_value();
}

GemmCall GemmPlan::call_at(Index repeat) const {
  GemmCall moved = call;
  const Batch::Offsets offsets = repeats.offsets(repeat);
  std::size_t index = 0;
  for (GemmOperand* operand : {&moved.a, &moved.b, &moved.c})
    operand->data = advance(operand->data, offsets[index++] * bytes_of(operand->dtype));
  return moved;
}

GemmPlan plan_gemm(const Product& product, const Batch& batch, bool allow_tf32) {
  const bool is_turned = operand_of(product.c.t(), product.n, product.m).transpose == Transpose::no;
  const Product p = is_turned ? product.transposed() : product;
  GemmPlan plan{.call = {.m = p.m,
                         .n = p.n,
                         .k = p.k,
                         .a = operand_of(p.a, p.m, p.k),
                         .b = operand_of(p.b, p.k, p.n),
                         .c = operand_of(p.c, p.m, p.n),
                         .alpha = {p.epilogue.alpha, p.epilogue.alpha_imag},
                         .beta = {p.epilogue.beta, p.epilogue.beta_imag},
                         .allow_tf32 = allow_tf32 && p.a.dtype == DType::f32},
                .repeats = {},
                .is_turned = is_turned};
  const int stepped = axis_to_step_along(batch);
  for (int axis = 0; axis < batch.rank(); ++axis) {
    Batch::Offsets steps = batch.stride(axis);
    if (is_turned) std::swap(steps[0], steps[1]);
    if (axis != stepped) {
      plan.repeats.add_inner_axis(batch.length(axis), steps);
      continue;
    }
    plan.call.count = batch.length(axis);
    plan.call.a.step = steps[0];
    plan.call.b.step = steps[1];
    plan.call.c.step = steps[2];
  }
  return plan;
}

bool can_be_grouped(std::span<const GemmCall> calls) {
  // The routine cannot see the addresses, so on tensor cores it assumes that they are aligned.
  const auto is_aligned = [](const GemmOperand& operand) {
    return reinterpret_cast<std::uintptr_t>(operand.data) % 16 == 0;
  };
  return calls.size() > 1 && std::ranges::all_of(calls, [&](const GemmCall& call) {
           const DType dtype = calls[0].c.dtype;
           const bool may_be_unaligned = is_f32_or_f64(dtype) && !call.allow_tf32;
           return call.count == 1 && call.a.dtype == dtype && call.c.dtype == dtype && !is_complex(dtype) &&
                  (may_be_unaligned || (is_aligned(call.a) && is_aligned(call.b) && is_aligned(call.c)));
         });
}

}  // namespace oarlock::cuda
