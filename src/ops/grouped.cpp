#include <algorithm>
#include <span>

#include "core/memory.hpp"
#include "ops/route.hpp"

namespace oarlock {
namespace {

struct Output {
  ByteRange bytes;
  std::uintptr_t furthest_end;  // Of this output and all that start before it.
  Index product;
};

/// Finds overlap between products by sorting the outputs, so that each operand meets only its neighbours in
/// memory.
void check_independent(std::span<const GemmArguments> products) {
  const Scratch scratch(std::ssize(products) * Index{sizeof(Output)});
  std::size_t count = 0;
  for (const GemmArguments& product : products) {
    if (product.c.size() > 0)
      scratch.data<Output>()[count++] = {byte_range(product.c), 0, &product - products.data()};
  }
  if (count == 0) return;
  const std::span outputs(scratch.data<Output>(), count);
  const auto start_of = [](const Output& output) { return output.bytes.first; };
  if (!std::ranges::is_sorted(outputs, {}, start_of)) std::ranges::sort(outputs, {}, start_of);
  std::uintptr_t furthest = 0;
  for (Output& output : outputs) output.furthest_end = furthest = std::max(furthest, output.bytes.end);

  // Compares an operand with the outputs before `end` that reach it.
  const auto check_before = [&](auto end, const char* name, const ConstView& operand, Index index) {
    while (end != outputs.begin() && (--end)->furthest_end > byte_range(operand).first) {
      if (overlap(operand, products[static_cast<std::size_t>(end->product)].c)) {
        fail(ErrorCode::overlap, "grouped_gemm: c of product {} overlaps {} of product {}", end->product,
             name, index);
      }
    }
  };
  const auto check_input = [&](const char* name, const ConstView& input, Index index) {
    if (!byte_range(input).meets({outputs.front().bytes.first, furthest})) return;
    check_before(std::ranges::lower_bound(outputs, byte_range(input).end, {}, start_of), name, input, index);
  };
  for (auto output = outputs.begin(); output != outputs.end(); ++output) {
    const GemmArguments& product = products[static_cast<std::size_t>(output->product)];
    check_before(output, "c", product.c, output->product);
    check_input("a", product.a, output->product);
    check_input("b", product.b, output->product);
  }
}

}  // namespace

void grouped_gemm(std::span<const GemmArguments> products, const Context& context) {
  constexpr Checks check("grouped_gemm");
  const Trace trace(state_of(context), check.operation());
  for (const GemmArguments& product : trace ? products : products.first(0)) {
    for (const ConstView& operand : {product.a, product.b, ConstView(product.c)}) trace.operand(operand);
  }
  if (products.empty()) return;
  for (const GemmArguments& product : products) {
    try {
      check_gemm(check, product.a, product.b, product.c, product.options);
      check.dtype("c", product.c, products[0].c.dtype());
      check.place("c", product.c, products[0].c.place());
    } catch (const Error& error) {
      fail(error.code(), "{}, in product {}", error.what(), &product - products.data());
    }
  }
  check_independent(products);
  const JobsFrom list(std::ssize(products), [&](Index index) {
    const GemmArguments& product = products[static_cast<std::size_t>(index)];
    return Job{product_of(product.a, product.b, product.c, product.options)};
  });
  multiply(check, list, products[0].c.place(), context);
}

}  // namespace oarlock
