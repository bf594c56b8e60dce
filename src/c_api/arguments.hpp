#pragma once

#include <algorithm>
#include <new>
#include <span>
#include <vector>

#include "core/text.hpp"
#include "formats/formats.hpp"
#include "io/model_memory.hpp"
#include "oarlock/model.hpp"
#include "oarlock/oarlock.h"
#include "oarlock/products.hpp"

struct oarlock_context {
  oarlock::Context value;
};
struct oarlock_weight {
  oarlock::PackedWeight value;
};
struct oarlock_model {
  oarlock::Model value;
};

namespace oarlock::c_api {

inline std::int32_t number_in_c(DType dtype) { return OARLOCK_F32 + static_cast<std::int32_t>(dtype); }

inline std::int64_t number_in_c(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::full) return OARLOCK_ARITHMETIC_FULL;
  return OARLOCK_ARITHMETIC_BF16 + static_cast<int>(arithmetic) - static_cast<int>(Arithmetic::bf16);
}

inline std::int64_t number_in_c(ScaleType type) {
  if (type == ScaleType::f32) return OARLOCK_SCALE_TYPE_F32;
  return OARLOCK_SCALE_TYPE_F16 + static_cast<int>(type) - static_cast<int>(ScaleType::f16);
}

/// Keeps the message for `oarlock_last_error`, and returns the status.
oarlock_status failed(oarlock_status status, std::string_view message) noexcept;

/// Turns one call's C arguments into C++ ones, and refuses those that C cannot rule out.
class Arguments {
 public:
  explicit Arguments(const char* operation) : operation_(operation) {}

  const char* operation() const { return operation_; }

  template <class T>
  T* given(const char* name, T* pointer) const {
    if (pointer == nullptr) fail(ErrorCode::invalid_argument, "{}: {} is NULL", operation_, name);
    return pointer;
  }

  /// Where a new handle goes.
  template <class Handle>
  Handle*& result(const char* name, Handle** handle) const {
    return *given(name, handle) = nullptr;
  }

  template <class Enum>
  Enum choice(const char* name, std::int64_t value, Enum last) const {
    return static_cast<Enum>(up_to(name, value, static_cast<int>(last)));
  }

  DType dtype(std::int32_t value) const {
    if (value < OARLOCK_F32 || value > OARLOCK_BOOL)
      refuse("a view's dtype", value, "OARLOCK_F32 to OARLOCK_BOOL");
    return static_cast<DType>(value - OARLOCK_F32);
  }

  Storage storage(std::int64_t value) const {
    if (value < 0 || value >= std::ssize(formats)) refuse("storage", value, "the OARLOCK_STORAGE_ constants");
    return static_cast<Storage>(value);
  }

  ScaleType scale_type(std::int64_t value) const {
    if (value == OARLOCK_SCALE_TYPE_F32) return ScaleType::f32;
    if (value < OARLOCK_SCALE_TYPE_F16 || value > OARLOCK_SCALE_TYPE_E8M0)
      refuse("scale_type", value, "the OARLOCK_SCALE_TYPE_ constants");
    return static_cast<ScaleType>(value - OARLOCK_SCALE_TYPE_F16 + static_cast<int>(ScaleType::f16));
  }

  Arithmetic arithmetic(std::int32_t value) const {
    if (value == OARLOCK_ARITHMETIC_FULL) return Arithmetic::full;
    if (value < OARLOCK_ARITHMETIC_BF16 || value > OARLOCK_ARITHMETIC_INT16)
      refuse("arithmetic", value, "the OARLOCK_ARITHMETIC_ constants");
    return static_cast<Arithmetic>(value - OARLOCK_ARITHMETIC_BF16 + static_cast<int>(Arithmetic::bf16));
  }

  View view(const char* name, const oarlock_view* view) const {
    const auto rank = static_cast<std::size_t>(up_to("a view's rank", given(name, view)->rank, max_rank));
    const bool on_cpu = choice("a view's place", view->place, Place::Kind::cuda) == Place::Kind::cpu;
    return {const_cast<void*>(view->data), dtype(view->dtype), Dims(std::span(view->shape, rank)),
            Dims(std::span(view->strides, rank)), on_cpu ? Place::cpu() : Place::cuda(view->device)};
  }

  /// C's views do not say whether they may be written, and a model's tensors must not be.
  View output(const char* name, const oarlock_view* given_view) const {
    View result = view(name, given_view);
    if (result.size() > 0 && io::is_in_model(result.data()))
      fail(ErrorCode::read_only, "{}: {} lies in a loaded model, which is read-only", operation_, name);
    return result;
  }

  View optional_view(const char* name, const oarlock_view* optional) const {
    return optional == nullptr ? View() : view(name, optional);
  }

  View optional_output(const char* name, const oarlock_view* optional) const {
    return optional == nullptr ? View() : output(name, optional);
  }

  template <class T>
  std::span<T> list(const char* name, T* first, std::size_t count) const {
    return {count == 0 ? first : given(name, first), count};
  }

  /// The C++ objects behind a list of handles.
  template <class Handle>
  auto handles(const char* name, Handle* const* first, std::size_t count) const {
    std::vector<decltype(&(*first)->value)> values;
    for (Handle* handle : list(name, first, count))
      values.push_back(&given("a handle in a list", handle)->value);
    return values;
  }

  std::span<const std::int64_t> offsets(const oarlock_offsets& theirs) const {
    return list("a pointer to offsets", theirs.starts, theirs.sequences + 1);
  }

  /// A struct from a newer header is taken if the fields that this release lacks are all zero.
  template <class Options>
  Options options(const Options* theirs, Options defaults) const {
    if (theirs == nullptr) return defaults;
    const std::size_t size = theirs->size;
    if (size < sizeof(Options) || size > 4096) {
      fail(ErrorCode::invalid_argument, "{}: a struct's size field is {} but must be its sizeof, {}",
           operation_, size, sizeof(Options));
    }
    const auto* bytes = reinterpret_cast<const char*>(theirs);
    if (std::any_of(bytes + sizeof(Options), bytes + size, [](char byte) { return byte != 0; }))
      fail(ErrorCode::unsupported, "{}: an option is set that needs a newer Oarlock", operation_);
    return *theirs;
  }

  ProductOptions product_options(const oarlock_product_options* theirs) const {
    const oarlock_product_options read = options(theirs, OARLOCK_PRODUCT_OPTIONS_INIT);
    return {read.alpha, read.beta};
  }

  PackOptions pack_options(const oarlock_pack_options* theirs) const {
    const oarlock_pack_options read = options(theirs, OARLOCK_PACK_OPTIONS_INIT);
    return {.storage = storage(read.storage),
            .group_size = read.group_size,
            .scale_type = scale_type(read.scale_type),
            .search_scales = read.search_scales != 0,
            .zero_points = read.zero_points != 0,
            .calibration = optional_view("the calibration", read.calibration)};
  }

 private:
  [[noreturn]] void refuse(const char* name, std::int64_t value, const char* choices) const {
    fail(ErrorCode::invalid_argument, "{}: {} is {} but must be one of {}", operation_, name, value, choices);
  }

  std::int64_t up_to(const char* name, std::int64_t value, int last) const {
    if (value < 0 || value > last)
      fail(ErrorCode::invalid_argument, "{}: {} is {} but must be from 0 to {}", operation_, name, value,
           last);
    return value;
  }

  const char* operation_;
};

template <class Body>
oarlock_status guarded(const char* operation, const Body& body) noexcept {
  try {
    body(Arguments(operation));
    return OARLOCK_OK;
  } catch (const Error& error) {
    return failed(static_cast<oarlock_status>(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return failed(OARLOCK_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return failed(OARLOCK_UNEXPECTED, error.what());
  } catch (...) {
    return failed(OARLOCK_UNEXPECTED, "an unknown exception was thrown");
  }
}

inline const Context& on(const oarlock_context* context) {
  static constinit const Context default_context;
  return context == nullptr ? default_context : context->value;
}

}  // namespace oarlock::c_api
