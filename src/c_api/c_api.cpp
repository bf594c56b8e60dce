#include <algorithm>
#include <array>
#include <cstring>
#include <new>
#include <utility>

#include "core/text.hpp"
#include "oarlock/linear.hpp"
#include "oarlock/model.hpp"
#include "oarlock/oarlock.h"

struct oarlock_context {
  oarlock::Context value;
};
struct oarlock_weight {
  oarlock::PackedWeight value;
};
struct oarlock_model {
  oarlock::Model value;
};

namespace {

using namespace oarlock;

static_assert(OARLOCK_DEVICE == static_cast<int>(ErrorCode::device) &&
              OARLOCK_BOOL == static_cast<int>(DType::boolean) && OARLOCK_MAX_RANK == max_rank &&
              OARLOCK_STORAGE_INT4 == static_cast<int>(Storage::int4) &&
              OARLOCK_ACTIVATION_SIGMOID == static_cast<int>(Activation::sigmoid) &&
              OARLOCK_ARITHMETIC_INT8 == static_cast<int>(Arithmetic::int8));

// A fixed buffer, so that reporting a failure cannot itself fail.
thread_local std::array<char, 4096> last_error{};
constinit const Context default_context;

oarlock_status failed(oarlock_status status, std::string_view message) noexcept {
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return status;
}

class HostExecutor final : public Executor {
 public:
  explicit HostExecutor(const oarlock_executor& host) : host_(host) {}

  int concurrency() const override { return host_.concurrency(host_.state); }
  void run(int count, Task task, void* argument) override { host_.run(host_.state, count, task, argument); }

 private:
  oarlock_executor host_;
};

/// Turns one call's C arguments into C++ ones, and refuses those that C cannot rule out.
class Arguments {
 public:
  explicit Arguments(const char* operation) : operation_(operation) {}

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

  View view(const char* name, const oarlock_view* view) const {
    const auto rank = static_cast<std::size_t>(up_to("a view's rank", given(name, view)->rank, max_rank));
    const bool on_cpu = choice("a view's place", view->place, Place::Kind::cuda) == Place::Kind::cpu;
    return {const_cast<void*>(view->data), choice("a view's dtype", view->dtype, DType::boolean),
            Dims(std::span(view->shape, rank)), Dims(std::span(view->strides, rank)),
            on_cpu ? Place::cpu() : Place::cuda(view->device)};
  }

  View optional_view(const char* name, const oarlock_view* optional) const {
    return optional == nullptr ? View() : view(name, optional);
  }

  /// A struct from a newer header is taken if the fields that this release lacks are all zero.
  template <class Options>
  Options options(const Options* theirs, const Options& defaults) const {
    if (theirs == nullptr) return defaults;
    if (theirs->size < sizeof(Options) || theirs->size > 4096) {
      fail(ErrorCode::invalid_argument, "{}: a struct's size field is {} but must be its sizeof, {}",
           operation_, theirs->size, sizeof(Options));
    }
    const auto* bytes = reinterpret_cast<const char*>(theirs);
    if (std::any_of(bytes + sizeof(Options), bytes + theirs->size, [](char byte) { return byte != 0; }))
      fail(ErrorCode::unsupported, "{}: an option is set that needs a newer Oarlock", operation_);
    return *theirs;
  }

  ProductOptions product_options(const oarlock_product_options* theirs) const {
    const oarlock_product_options read = options(theirs, OARLOCK_PRODUCT_OPTIONS_INIT);
    return {read.alpha, read.beta};
  }

  PackOptions pack_options(const oarlock_pack_options* theirs) const {
    const oarlock_pack_options read = options(theirs, OARLOCK_PACK_OPTIONS_INIT);
    return {choice("storage", read.storage, Storage::int4), read.group_size};
  }

 private:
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

const Context& on(const oarlock_context* context) {
  return context == nullptr ? default_context : context->value;
}

const ModelEntry* entry_at(const oarlock_model* model, std::size_t index) {
  return index < oarlock_model_count(model) ? &model->value.entries()[index] : nullptr;
}

}  // namespace

const char* oarlock_last_error() { return last_error.data(); }

const char* oarlock_version() { return OARLOCK_VERSION; }

oarlock_view oarlock_array(const void* data, int32_t dtype, int32_t rank, const int64_t* shape) {
  oarlock_view view{data, dtype, shape == nullptr && rank > 0 ? -1 : rank, OARLOCK_CPU, 0, {}, {}};
  if (view.rank < 0 || rank > max_rank) return view;
  std::uint64_t stride = 1;  // Unsigned, as overflow is yet to be ruled out.
  for (int axis = rank - 1; axis >= 0; --axis) {
    view.shape[axis] = shape[axis];
    view.strides[axis] = static_cast<std::int64_t>(stride);
    stride *= static_cast<std::uint64_t>(shape[axis]);
  }
  return view;
}

oarlock_view oarlock_vector(const void* data, int32_t dtype, int64_t length) {
  return oarlock_array(data, dtype, 1, &length);
}

oarlock_view oarlock_matrix(const void* data, int32_t dtype, int64_t rows, int64_t columns) {
  return oarlock_array(data, dtype, 2, std::array{rows, columns}.data());
}

oarlock_view oarlock_transposed(const oarlock_view* view) {
  if (view == nullptr) return oarlock_array(nullptr, OARLOCK_F32, -1, nullptr);
  oarlock_view result = *view;
  if (const int rank = view->rank; rank >= 2 && rank <= max_rank) {
    std::swap(result.shape[rank - 2], result.shape[rank - 1]);
    std::swap(result.strides[rank - 2], result.strides[rank - 1]);
  }
  return result;
}

oarlock_status oarlock_context_create(const oarlock_context_options* options, oarlock_context** context) {
  return guarded("context", [&](const Arguments& take) {
    oarlock_context*& result = take.result("the result", context);
    const oarlock_context_options read = take.options(options, OARLOCK_CONTEXT_OPTIONS_INIT);
    ContextOptions chosen{.backend = read.backend == nullptr ? "" : read.backend, .threads = read.threads};
    if (read.device != -1) chosen.device = read.device;
    chosen.stream = read.stream;
    if (read.executor != nullptr) {
      const oarlock_executor host = take.options(read.executor, {});
      take.given("the executor's concurrency", host.concurrency);
      take.given("the executor's run", host.run);
      chosen.executor = std::make_shared<HostExecutor>(host);
    }
    result = new oarlock_context{Context(chosen)};
  });
}

void oarlock_context_free(oarlock_context* context) { delete context; }

oarlock_status oarlock_gemm(const oarlock_view* a, const oarlock_view* b, const oarlock_view* c,
                            const oarlock_product_options* options, const oarlock_context* context) {
  return guarded("gemm", [&](const Arguments& take) {
    gemm(take.view("a", a), take.view("b", b), take.view("c", c), take.product_options(options), on(context));
  });
}

oarlock_status oarlock_matmul(const oarlock_view* a, const oarlock_view* b, const oarlock_view* c,
                              const oarlock_product_options* options, const oarlock_context* context) {
  return guarded("matmul", [&](const Arguments& take) {
    matmul(take.view("a", a), take.view("b", b), take.view("c", c), take.product_options(options),
           on(context));
  });
}

oarlock_status oarlock_pack(const oarlock_view* values, const oarlock_pack_options* options,
                            const oarlock_context* context, oarlock_weight** weight) {
  return guarded("pack", [&](const Arguments& take) {
    oarlock_weight*& result = take.result("the result", weight);
    result = new oarlock_weight{pack(take.view("values", values), take.pack_options(options), on(context))};
  });
}

oarlock_status oarlock_pack_quantized(const oarlock_view* values, const oarlock_view* scales,
                                      const oarlock_view* zero_points, const oarlock_pack_options* options,
                                      const oarlock_context* context, oarlock_weight** weight) {
  return guarded("pack_quantized", [&](const Arguments& take) {
    oarlock_weight*& result = take.result("the result", weight);
    const QuantizedWeight parts{take.view("values", values), take.view("scales", scales),
                                take.optional_view("zero_points", zero_points)};
    result = new oarlock_weight{pack_quantized(parts, take.pack_options(options), on(context))};
  });
}

void oarlock_weight_free(oarlock_weight* weight) { delete weight; }

int64_t oarlock_weight_outputs(const oarlock_weight* weight) {
  return weight == nullptr ? -1 : weight->value.layout().outputs;
}

int64_t oarlock_weight_inputs(const oarlock_weight* weight) {
  return weight == nullptr ? -1 : weight->value.layout().inputs;
}

int32_t oarlock_weight_storage(const oarlock_weight* weight) {
  return weight == nullptr ? -1 : static_cast<int32_t>(weight->value.storage());
}

oarlock_status oarlock_unpack(const oarlock_weight* weight, const oarlock_view* out,
                              const oarlock_context* context) {
  return guarded("unpack", [&](const Arguments& take) {
    unpack(take.given("the weight", weight)->value, take.view("out", out), on(context));
  });
}

oarlock_status oarlock_gather_rows(const oarlock_weight* table, const oarlock_view* ids,
                                   const oarlock_view* out, const oarlock_context* context) {
  return guarded("gather_rows", [&](const Arguments& take) {
    gather_rows(take.given("the table", table)->value, take.view("ids", ids), take.view("out", out),
                on(context));
  });
}

oarlock_status oarlock_linear(const oarlock_view* x, const oarlock_weight* weight, const oarlock_view* y,
                              const oarlock_linear_options* options, const oarlock_context* context) {
  return guarded("linear", [&](const Arguments& take) {
    const oarlock_linear_options read = take.options(options, OARLOCK_LINEAR_OPTIONS_INIT);
    linear(take.view("x", x), take.given("the weight", weight)->value, take.view("y", y),
           {.bias = take.optional_view("the bias", read.bias),
            .activation = take.choice("activation", read.activation, Activation::sigmoid),
            .alpha = read.alpha,
            .beta = read.beta,
            .arithmetic = take.choice("arithmetic", read.arithmetic, Arithmetic::int8)},
           on(context));
  });
}

oarlock_status oarlock_save(const char* path, const oarlock_save_item* items, size_t count) {
  return guarded("save", [&](const Arguments& take) {
    std::vector<SaveItem> list;
    for (const oarlock_save_item& item : std::span(count == 0 ? items : take.given("items", items), count)) {
      const char* name = take.given("an item's name", item.name);
      if ((item.weight == nullptr) == (item.tensor == nullptr))
        fail(ErrorCode::invalid_argument, "save: item {} must have either a weight or a tensor", list.size());
      list.push_back(item.weight != nullptr ? SaveItem(name, item.weight->value)
                                            : SaveItem(name, take.view("a tensor", item.tensor)));
    }
    save(take.given("the path", path), list);
  });
}

oarlock_status oarlock_load(const char* path, const oarlock_load_options* options, oarlock_model** model) {
  return guarded("load", [&](const Arguments& take) {
    oarlock_model*& result = take.result("the result", model);
    const oarlock_load_options read = take.options(options, OARLOCK_LOAD_OPTIONS_INIT);
    result = new oarlock_model{load(take.given("the path", path), {read.map != 0, read.verify != 0})};
  });
}

void oarlock_model_free(oarlock_model* model) { delete model; }

size_t oarlock_model_count(const oarlock_model* model) {
  return model == nullptr ? 0 : model->value.entries().size();
}

const char* oarlock_model_name(const oarlock_model* model, size_t index) {
  const ModelEntry* entry = entry_at(model, index);
  return entry == nullptr ? nullptr : entry->name.c_str();
}

int32_t oarlock_model_is_packed(const oarlock_model* model, size_t index) {
  const ModelEntry* entry = entry_at(model, index);
  return entry != nullptr && entry->layout ? 1 : 0;
}

oarlock_status oarlock_model_weight(const oarlock_model* model, const char* name, oarlock_weight** weight) {
  return guarded("model_weight", [&](const Arguments& take) {
    oarlock_weight*& result = take.result("the result", weight);
    result = new oarlock_weight{take.given("the model", model)->value.weight(take.given("the name", name))};
  });
}

oarlock_status oarlock_model_tensor(const oarlock_model* model, const char* name, oarlock_view* tensor) {
  return guarded("model_tensor", [&](const Arguments& take) {
    const ConstView found = take.given("the model", model)->value.tensor(take.given("the name", name));
    *take.given("the result", tensor) =
        oarlock_array(found.data(), static_cast<int32_t>(found.dtype()), found.rank(), found.shape().begin());
  });
}
