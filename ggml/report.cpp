#include "report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <mutex>
#include <set>

namespace oarlock::ggml {
namespace {

using Names = std::set<std::string>;

/// Whether ggml's code only moves, compares or rounds once, so that any batch and any CPU give the same bits.
bool is_exact(const Node& node) {
  constexpr std::array operations{
      GGML_OP_ACC,   GGML_OP_ADD,    GGML_OP_ADD_ID,         GGML_OP_ARGMAX,   GGML_OP_ARGSORT,
      GGML_OP_CLAMP, GGML_OP_CONCAT, GGML_OP_CONT,           GGML_OP_CPY,      GGML_OP_DIAG,
      GGML_OP_DIV,   GGML_OP_DUP,    GGML_OP_FILL,           GGML_OP_GET_ROWS, GGML_OP_IM2COL,
      GGML_OP_MUL,   GGML_OP_PAD,    GGML_OP_PAD_REFLECT_1D, GGML_OP_REPEAT,   GGML_OP_ROLL,
      GGML_OP_SET,   GGML_OP_SQR,    GGML_OP_SET_ROWS,       GGML_OP_SQRT,     GGML_OP_SUB,
      GGML_OP_TOP_K, GGML_OP_TRI,    GGML_OP_TOP_K_MASK};
  constexpr std::array maps{GGML_UNARY_OP_ABS,   GGML_UNARY_OP_CEIL, GGML_UNARY_OP_FLOOR,
                            GGML_UNARY_OP_NEG,   GGML_UNARY_OP_RELU, GGML_UNARY_OP_SGN,
                            GGML_UNARY_OP_ROUND, GGML_UNARY_OP_STEP, GGML_UNARY_OP_TRUNC};
  if (node.op == GGML_OP_UNARY) return std::ranges::count(maps, ggml_get_unary_op(&node)) > 0;
  if (node.op == GGML_OP_POOL_1D || node.op == GGML_OP_POOL_2D) return node.op_params[0] == GGML_OP_POOL_MAX;
  return std::ranges::count(operations, node.op) > 0 && !ggml_is_quantized(node.type);
}

bool is_product(const Node& node) { return node.op == GGML_OP_MUL_MAT || node.op == GGML_OP_MUL_MAT_ID; }

/// A buffer that holds the token embeddings and nothing else shows that the layers went elsewhere.
bool reads_lone_embeddings(const Node& node) {
  if (node.op != GGML_OP_GET_ROWS || !is_token_embedding(*node.src[0])) return false;
  return node.src[0]->buffer->size <= GGML_PAD(ggml_nbytes(node.src[0]), 64);
}

std::string summary_of(const Plan& plan) {
  Names ours, exact, inexact;
  for (const Plan::Entry& entry : plan.entries()) {
    for (const Node* node : entry.nodes) {
      std::string name = ggml_op_desc(node);
      if (!entry.step && is_product(*node)) name += fmt::format(" on {}", ggml_type_name(node->src[0]->type));
      (entry.step ? ours : is_exact(*node) ? exact : inexact).insert(name);
    }
  }
  std::vector<std::string> left;
  if (!exact.empty()) left.push_back(fmt::format("{} (exact)", fmt::join(exact, ", ")));
  if (!inexact.empty()) left.push_back(fmt::format("{} (its own rounding)", fmt::join(inexact, ", ")));
  if (ours.empty()) ours.emplace("nothing");
  if (left.empty()) left.emplace_back("nothing");
  return fmt::format("runs {}. Left to ggml: {}", fmt::join(ours, ", "), fmt::join(left, "; "));
}

}  // namespace

void report(const Plan& plan, const Context& context) {
  static std::mutex mutex;
  /// ggml's own text for an operation, and the type of a product's weights.
  static std::set<std::pair<const char*, ggml_type>> known;
  const std::lock_guard lock(mutex);
  const auto has = [&](bool (*is_wanted)(const Node&)) {
    return std::ranges::any_of(plan.entries(),
                               [&](const Plan::Entry& entry) { return is_wanted(*entry.nodes[0]); });
  };
  const bool has_product = has(is_product);
  // Any other graph without products, such as a shift of the cache, says little of the model.
  if (!has_product && !has(reads_lone_embeddings)) return;

  bool is_news = known.insert({has_product ? "layers" : nullptr, GGML_TYPE_COUNT}).second;
  for (const Plan::Entry& entry : plan.entries()) {
    const Node& node = *entry.nodes[0];
    if (!entry.step && has_product)
      is_news |=
          known.insert({ggml_op_desc(&node), is_product(node) ? node.src[0]->type : GGML_TYPE_COUNT}).second;
  }
  if (!is_news) return;
  // llama.cpp's tools hide a library's lines below this level.
  log_line(GGML_LOG_LEVEL_WARN,
           fmt::format("Oarlock {} ({}) {}", version(), name_of(context.isa()),
                       has_product ? summary_of(plan)
                                   : "looks up embeddings. Under -ngl 0 or -dev none it runs no layers"));
}

}  // namespace oarlock::ggml
