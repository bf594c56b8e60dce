// What llama.cpp loads, and the devices that it finds there.
//
// "Oarlock" calls itself an integrated GPU. llama.cpp gives such a device every layer, and keeps flash
// attention on only where a layer's own device runs it. But it places the token embeddings by the CPU's list
// of buffer types, so a model that ties them to its output would be in memory twice. "OarlockInput" is an
// accelerator, which heads that list, and takes them into the same buffer.

#include <fmt/format.h>

#include <string_view>

#include "backend.hpp"
#include "buffer.hpp"
#include "workspace.hpp"

namespace oarlock::ggml {
namespace {

struct Identity {
  const char* name;
  std::string description;
  enum ggml_backend_dev_type type;
};

const Identity& identity_of(ggml_backend_dev_t device) {
  return *static_cast<const Identity*>(device->context);
}

ggml_backend_dev_t cpu_device() { return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU); }

/// The loader asks where a weight should go with an empty buffer in its place.
bool is_being_placed(const Node* weight) {
  return weight != nullptr && weight->buffer != nullptr && weight->buffer->buft == &buffer_type() &&
         weight->buffer->size == 0 && weight->view_src == nullptr && !ggml_is_empty(weight);
}

bool asks_to_place_a_layer(const Node& node) {
  if (node.op == GGML_OP_GET_ROWS && is_token_embedding(*node.src[0])) return false;
  // A cache has an empty buffer too, while llama.cpp only measures its memory.
  return node.op != GGML_OP_SET_ROWS && !ggml_op_is_empty(node.op) &&
         std::ranges::any_of(node.src, is_being_placed);
}

bool supports(ggml_backend_dev_t device, const Node* node) {
  if (identity_of(device).type == GGML_BACKEND_DEVICE_TYPE_ACCEL && asks_to_place_a_layer(*node))
    return false;
  return ggml_backend_dev_supports_op(cpu_device(), node);
}

void describe(ggml_backend_dev_t device, ggml_backend_dev_props* properties) {
  // Without `mmap_support` the file is read, and its pages do not stay beside the packed weights.
  *properties = {};
  properties->name = identity_of(device).name;
  properties->description = identity_of(device).description.c_str();
  properties->type = identity_of(device).type;
  ggml_backend_dev_memory(cpu_device(), &properties->memory_free, &properties->memory_total);
}

ggml_backend_device device_of(Identity& identity, ggml_backend_reg_t registry) {
  ggml_backend_device_i calls{};
  calls.get_name = [](ggml_backend_dev_t device) { return identity_of(device).name; };
  calls.get_description = [](ggml_backend_dev_t device) { return identity_of(device).description.c_str(); };
  calls.get_memory = [](ggml_backend_dev_t, std::size_t* free, std::size_t* total) {
    ggml_backend_dev_memory(cpu_device(), free, total);
  };
  calls.get_type = [](ggml_backend_dev_t device) { return identity_of(device).type; };
  calls.get_props = describe;
  calls.init_backend = [](ggml_backend_dev_t device, const char*) { return make_backend(device); };
  calls.get_buffer_type = [](ggml_backend_dev_t) { return &buffer_type(); };
  calls.supports_op = supports;
  calls.supports_buft = [](ggml_backend_dev_t, ggml_backend_buffer_type_t type) {
    return type == &buffer_type() || type == &results_type();
  };
  return {.iface = calls, .reg = registry, .context = &identity};
}

/// Null if there is none.
ggml_backend_dev_t real_gpu() {
  for (std::size_t index = 0; index < ggml_backend_dev_count(); ++index) {
    ggml_backend_dev_t device = ggml_backend_dev_get(index);
    const auto type = ggml_backend_dev_type(device);
    if ((type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU) &&
        ggml_backend_reg_name(ggml_backend_dev_backend_reg(device)) != std::string_view("RPC"))
      return device;
  }
  return nullptr;
}

void* function_named(ggml_backend_reg_t /*registry*/, const char* name) {
  const auto is = [&](std::string_view wanted) { return name == wanted; };
  // `-sm row` insists on one, even for a single device.
  const ggml_backend_split_buffer_type_t split_type = [](int, const float*) { return &buffer_type(); };
  if (is("ggml_backend_split_buffer_type")) return reinterpret_cast<void*>(split_type);
  if (is("ggml_backend_set_n_threads")) return reinterpret_cast<void*>(set_threads);
  if (is("ggml_backend_set_abort_callback")) return reinterpret_cast<void*>(set_abort_callback);
  return nullptr;
}

class Registry {
 public:
  explicit Registry(const void* caller) {
    bind_to_host(caller);
    if (cpu_device() == nullptr) throw std::runtime_error("it needs ggml's CPU back end to be loaded first");
    if (ggml_backend_dev_t gpu = real_gpu())
      throw std::runtime_error(
          fmt::format("llama.cpp has {}, and keeps using it", ggml_backend_dev_name(gpu)));
    layers_.description = fmt::format("Oarlock {} ({})", version(), name_of(one_thread().isa()));
    buffer_type().device = devices_.data();

    entry.iface.get_name = [](ggml_backend_reg_t) { return "Oarlock"; };
    entry.iface.get_device_count = [](ggml_backend_reg_t self) { return devices_in(self).size(); };
    entry.iface.get_device = [](ggml_backend_reg_t self, std::size_t index) {
      return &devices_in(self)[index];
    };
    entry.iface.get_proc_address = function_named;
  }

  ggml_backend_reg entry{.api_version = GGML_BACKEND_API_VERSION, .iface = {}, .context = this};

 private:
  static std::array<ggml_backend_device, 2>& devices_in(ggml_backend_reg_t self) {
    return static_cast<Registry*>(self->context)->devices_;
  }

  Identity layers_{"Oarlock", "", GGML_BACKEND_DEVICE_TYPE_IGPU};
  Identity input_{"OarlockInput", "Oarlock's token embeddings", GGML_BACKEND_DEVICE_TYPE_ACCEL};
  std::array<ggml_backend_device, 2> devices_{device_of(layers_, &entry), device_of(input_, &entry)};
};

/// Null, after one line in the log, if llama.cpp must do without us. It is never destroyed, since a model may
/// outlive this library's statics.
ggml_backend_reg_t registry_for(const void* caller) {
  static ggml_backend_reg* const registry = [&]() -> ggml_backend_reg_t {
    try {
      return &(new Registry(caller))->entry;
    } catch (const std::exception& error) {
      log_line(GGML_LOG_LEVEL_ERROR, fmt::format("Oarlock is not used: {}", error.what()));
      return nullptr;
    }
  }();
  return registry;
}

}  // namespace
}  // namespace oarlock::ggml

extern "C" {

[[gnu::visibility("default")]] int ggml_backend_score() {
  return oarlock::ggml::registry_for(__builtin_return_address(0)) != nullptr ? 1 : 0;
}

[[gnu::visibility("default")]] ggml_backend_reg_t ggml_backend_init() {
  return oarlock::ggml::registry_for(__builtin_return_address(0));
}
}
