#include "workload.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <random>

namespace oarlock::cli {
namespace {

constexpr std::int64_t largest_replayed_operand = std::int64_t{4} << 30;

/// A traced call's operands, each in memory of its own.
class Operands {
 public:
  explicit Operands(const TracedCall& call) {
    for (const TracedCall::Operand& operand : call.operands) add(operand);
  }

  const View& operator[](std::size_t index) const {
    if (index >= views_.size()) throw Error(ErrorCode::bad_file, "an operand is missing");
    return views_[index];
  }
  std::size_t size() const { return views_.size(); }

 private:
  void add(const TracedCall::Operand& operand) {
    const auto& [dtype, shape, strides] = operand;
    const auto element = static_cast<std::int64_t>(size_of(dtype));
    // A view of no memory yet checks the shape and strides, overflow included.
    alignas(16) const char placeholder = 0;
    const bool is_empty = ConstView(&placeholder, dtype, shape, strides).size() == 0;
    std::int64_t below = 0;
    std::int64_t span = 1;
    for (int axis = 0; axis < shape.size() && !is_empty; ++axis) {
      const std::int64_t reach = (shape[axis] - 1) * strides[axis];
      below += std::max<std::int64_t>(-reach, 0);
      span += std::abs(reach);
    }
    if (span > largest_replayed_operand / element)
      throw Error(ErrorCode::unsupported, "an operand spans more than the limit of 4 GB");

    Tensor& memory = memory_.emplace_back(dtype, Dims(span));
    std::vector<float> pattern(static_cast<std::size_t>(std::min<std::int64_t>(span, 100003)));
    std::ranges::generate(pattern, [&] { return std::uniform_real_distribution(0.1F, 1.0F)(random_); });
    for (std::int64_t begin = 0; begin < span; begin += std::ssize(pattern)) {
      const std::int64_t end = std::min(begin + std::ssize(pattern), span);
      copy(view(pattern, {end - begin}), memory.view().slice(0, begin, end));
    }
    views_.emplace_back(static_cast<std::byte*>(memory.data()) + below * element, dtype, shape, strides);
  }

  std::minstd_rand random_{1};
  std::vector<Tensor> memory_;
  std::vector<View> views_;
};

/// A heavy diagonal makes each matrix regular and positive definite.
void strengthen_diagonal(const View& matrices) {
  const std::int64_t order = std::min(matrices.shape(-2), matrices.shape(-1));
  for (int axis = 0; axis < matrices.rank(); ++axis) {
    if (matrices.strides()[axis] == 0 && matrices.shape(axis) > 1)
      return strengthen_diagonal(matrices.slice(axis, 0, 1));
  }
  for (std::int64_t i = 0; i < order; ++i) fill(order + i + 1, matrices.select(-1, i).select(-1, i));
}

using Runner = void (*)(const TracedCall& call, const Operands& x, const Context& on);

void run_grouped(const TracedCall&, const Operands& x, const Context& on) {
  std::vector<GemmArguments> products;
  for (std::size_t first = 0; first < x.size(); first += 3)
    products.push_back({x[first], x[first + 1], x[first + 2]});
  grouped_gemm(products, on);
}

#define RUNNER(name, ...)                                                 \
  {                                                                       \
#name, []([[maybe_unused]] const TracedCall& call, const Operands& x, \
              const Context& on) { name(__VA_ARGS__, on); }               \
  }

const std::map<std::string, Runner> blas_runners{
    RUNNER(gemm, x[0], x[1], x[2], {call.alpha, call.beta}),
    RUNNER(gemv, x[0], x[1], x[2], {call.alpha, call.beta}),
    RUNNER(matmul, x[0], x[1], x[2], {call.alpha, call.beta}),
    {"grouped_gemm", run_grouped},
    RUNNER(axpy, call.parameter, x[0], x[1]),
    RUNNER(scale, call.parameter, x[0], x[1]),
    RUNNER(add, x[0], x[1], x[2]),
    RUNNER(sub, x[0], x[1], x[2]),
    RUNNER(mul, x[0], x[1], x[2]),
    RUNNER(div, x[0], x[1], x[2]),
    RUNNER(square, x[0], x[1]),
    RUNNER(reciprocal, x[0], x[1]),
    RUNNER(pow, x[0], call.parameter, x[1]),
    RUNNER(exp, x[0], x[1]),
    RUNNER(erf, x[0], x[1]),
    RUNNER(dot, x[0], x[1]),
    RUNNER(asum, x[0]),
};

using namespace linalg;

const std::map<std::string, Runner> lapack_runners{
    RUNNER(lu_factor, x[0], Options()),
    RUNNER(solve, x[0], x[1], Options()),
    RUNNER(inv, x[0], Options()),
    RUNNER(det, x[0], Options()),
    RUNNER(slogdet, x[0], Options()),
    RUNNER(cholesky, x[0], TriangleOptions()),
    RUNNER(cholesky_solve, x[0], x[1], TriangleOptions()),
    RUNNER(solve_triangular, x[0], x[1], TriangularSolveOptions()),
    RUNNER(qr, x[0], BasisOptions()),
    RUNNER(eigh, x[0], TriangleOptions()),
    RUNNER(eigvalsh, x[0], TriangleOptions()),
    RUNNER(eig, x[0], EigOptions()),
    RUNNER(eigvals, x[0], Options()),
    RUNNER(svd, x[0], BasisOptions()),
    RUNNER(svdvals, x[0], Options()),
    RUNNER(pinv, x[0], PinvOptions()),
    RUNNER(lstsq, x[0], x[1], LstsqOptions()),
};

}  // namespace

std::function<void(const Context&)> prepare_call(const TracedCall& call) {
  const bool is_lapack = lapack_runners.contains(call.operation);
  if (!is_lapack && !blas_runners.contains(call.operation) && call.operation != "linear") return {};
  const auto operands = std::make_shared<Operands>(call);
  const Operands& x = *operands;
  if (call.operation == "linear") {
    const auto weight = std::make_shared<PackedWeight>(pack(x[2], {.storage = call.storage}));
    return [=](const Context& on) { linear((*operands)[0], *weight, (*operands)[1], {}, on); };
  }
  if (is_lapack) strengthen_diagonal(x[0]);
  const Runner runner = (is_lapack ? lapack_runners : blas_runners).at(call.operation);
  return [=](const Context& on) { runner(call, *operands, on); };
}

}  // namespace oarlock::cli
