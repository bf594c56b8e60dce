#include "recent.hpp"

#include <array>
#include <cstdlib>
#include <optional>

namespace oarlock::dropin {
namespace {

/// A product with longer sides outweighs its plan, and may want threads.
constexpr Index longest_side = 48;

/// All of a call but its addresses.
struct Key {
  explicit Key(const Gemm& call)
      : shape(call.m | call.n << 8 | call.k << 16 | (call.layout & 1) << 24 | (call.a.trans & 3) << 25 |
              (call.b.trans & 3) << 27 | static_cast<Index>(call.dtype) << 32),
        lds{call.a.ld, call.b.ld, call.c.ld},
        alpha(call.options.alpha.real()),
        beta(call.options.beta.real()) {}

  std::size_t hash() const {
    return static_cast<std::size_t>(shape + 61 * (lds.a + 7 * lds.b + 31 * lds.c)) * 0x9E3779B97F4A7C15U >>
           32U;
  }
  friend bool operator==(const Key&, const Key&) = default;

  Index shape;
  struct LeadingDimensions {
    Index a, b, c;
    friend bool operator==(const LeadingDimensions&, const LeadingDimensions&) = default;
  } lds;
  double alpha, beta;
};

struct Entry {
  Key key;
  PreparedProduct product;
  std::size_t a_bytes, b_bytes, c_bytes;
};

using Entries = std::array<std::optional<Entry>, 64>;
constinit thread_local Entries* entries = nullptr;

/// Null if a vendor or a trace should see every call, or the thread is ending.
[[gnu::cold]] Entries* make_entries() {
  static constinit thread_local bool was_asked = false;
  if (std::exchange(was_asked, true) || context().options().backend != "native" ||
      std::getenv("OARLOCK_TRACE") != nullptr)
    return nullptr;
  const auto forget = [](const Entries* old) {
    entries = nullptr;
    delete old;
  };
  static thread_local const std::unique_ptr<Entries, decltype(forget)> owner(new Entries);
  return entries = owner.get();
}

[[gnu::noinline]] Entry prepare(const Gemm& call) {
  const View a = call.a.view(call.dtype, call.layout, call.m, call.k);
  const View b = call.b.view(call.dtype, call.layout, call.k, call.n);
  const View c = call.c.view(call.dtype, call.layout, call.m, call.n);
  const auto bytes = [](const View& view) {
    return static_cast<std::size_t>((view.shape(0) - 1) * view.stride(0) +
                                    (view.shape(1) - 1) * view.stride(1) + 1) *
           size_of(view.dtype());
  };
  return {Key(call), {a, b, c, call.options, context()}, bytes(a), bytes(b), bytes(c)};
}

}  // namespace

bool run_if_small(const Gemm& call) noexcept try {
  if (std::max({call.m, call.n, call.k}) > longest_side || call.k == 0 || call.options.alpha.real() == 0 ||
      (call.dtype != DType::f32 && call.dtype != DType::f64))
    return false;
  Entries* recent = entries != nullptr ? entries : make_entries();
  if (recent == nullptr) return false;
  const Key key(call);
  std::optional<Entry>& entry = (*recent)[key.hash() % recent->size()];
  if (!entry || entry->key != key) entry = prepare(call);

  const auto c = reinterpret_cast<std::uintptr_t>(call.c.data);
  const auto meets_c = [&, c_bytes = entry->c_bytes](const void* input, std::size_t bytes) {
    return c < reinterpret_cast<std::uintptr_t>(input) + bytes &&
           reinterpret_cast<std::uintptr_t>(input) < c + c_bytes;
  };
  if (meets_c(call.a.data, entry->a_bytes) || meets_c(call.b.data, entry->b_bytes)) return false;
  const HonestFlags flags([&] { return call.c.view(call.dtype, call.layout, call.m, call.n); });
  entry->product.run(call.a.data, call.b.data, const_cast<void*>(call.c.data));
  return true;
} catch (const std::exception&) {
  return false;  // The ordinary path copies inputs that overlap, and reports any other failure.
}

}  // namespace oarlock::dropin
