#include "backend.hpp"

#include <fmt/format.h>

#include <cstring>
#include <deque>
#include <new>

#include "oarlock/error.hpp"
#include "plan.hpp"
#include "report.hpp"

namespace oarlock::ggml {
namespace {

/// The last that any back end was given. llama.cpp gives none to those of its image and audio encoders.
std::atomic<int> latest_threads = 0;

/// Runs a graph inside ggml's CPU back end. Each stretch of our steps is one custom node there, and the nodes
/// that we lack stay between them, on the same threads and the same memory.
class Backend {
 public:
  Backend() : cpu_(ggml_backend_dev_init(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU), nullptr)) {
    if (cpu_ == nullptr) throw std::bad_alloc();
    cpu_function<ggml_backend_set_abort_callback_t>("ggml_backend_set_abort_callback")(
        cpu_.get(), [](void* self) { return static_cast<Backend*>(self)->must_stop(); }, this);
  }

  ggml_status compute(const ggml_cgraph& graph) {
    const int given = threads > 0 ? threads : latest_threads.load();
    const int wanted = std::min(given > 0 ? given : num_threads(), GGML_MAX_N_THREADS);
    if (crew_ == nullptr || crew_->concurrency() != wanted) hire(wanted);
    const Plan plan(graph);
    report(plan, workspace_->context);

    std::deque<Stretch> stretches;
    std::vector<Node*> nodes;
    for (std::span entries = plan.entries(); !entries.empty();) {
      const auto ours = std::ranges::find_if(entries, [](const Plan::Entry& entry) { return !entry.step; });
      const auto length = static_cast<std::size_t>(ours - entries.begin());
      nodes.push_back(length == 0 ? entries[0].nodes[0]
                                  : stretches.emplace_back(*this, entries.first(length)).node());
      entries = entries.subspan(std::max<std::size_t>(length, 1));
    }
    if (nodes.empty()) return GGML_STATUS_SUCCESS;
    ggml_cgraph mixed = graph;
    mixed.nodes = nodes.data();
    mixed.n_nodes = static_cast<int>(nodes.size());
    mixed.uid = 0;
    was_aborted_ = false;
    const ggml_status status = ggml_backend_graph_compute(cpu_.get(), &mixed);
    if (failure_) std::rethrow_exception(std::exchange(failure_, {}));
    return status;
  }

  int threads = 0;
  ggml_abort_callback abort_callback = nullptr;
  void* abort_data = nullptr;

 private:
  class Stretch {
   public:
    Stretch(Backend& backend, std::span<const Plan::Entry> entries) : backend_(backend), entries_(entries) {
      const ggml_custom_op_params call{.fun = run, .n_tasks = GGML_N_TASKS_MAX, .userdata = this};
      std::memcpy(node_.op_params, &call, sizeof call);
      std::ranges::fill(node_.ne, 1);
      node_.op = GGML_OP_CUSTOM;
      node_.flags = GGML_TENSOR_FLAG_COMPUTE;
    }

    Node* node() { return &node_; }

   private:
    static void run(Node* /*node*/, int member, int present, void* erased) {
      const auto& self = *static_cast<Stretch*>(erased);
      if (member == 0) return self.backend_.lead(self.entries_, present);
      self.backend_.crew_->serve(member);
    }

    Backend& backend_;
    std::span<const Plan::Entry> entries_;
    Node node_{};
  };

  struct Free {
    void operator()(ggml_backend_t backend) const { ggml_backend_free(backend); }
  };

  template <class Function>
  Function cpu_function(const char* name) const {
    return reinterpret_cast<Function>(
        ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu_->device), name));
  }

  void hire(int count) {
    auto crew = std::make_shared<Crew>(count);
    workspace_ = std::make_unique<Workspace>(crew);
    crew_ = std::move(crew);
    cpu_function<ggml_backend_set_n_threads_t>("ggml_backend_set_n_threads")(cpu_.get(), count);
  }

  void lead(std::span<const Plan::Entry> entries, int present) noexcept {
    crew_->begin(present);
    try {
      for (const Plan::Entry& entry : entries) {
        if (must_stop()) break;
        entry.step.run(*workspace_);
      }
    } catch (...) {
      failure_ = std::current_exception();
    }
    crew_->dismiss();
  }

  bool must_stop() {
    was_aborted_ = was_aborted_ || (abort_callback != nullptr && abort_callback(abort_data));
    return was_aborted_ || failure_;
  }

  std::unique_ptr<ggml_backend, Free> cpu_;
  std::shared_ptr<Crew> crew_;
  std::unique_ptr<Workspace> workspace_;
  std::exception_ptr failure_;
  bool was_aborted_ = false;
};

Backend& backend_in(ggml_backend_t backend) { return *static_cast<Backend*>(backend->context); }

ggml_status failed(ggml_status status, const char* reason) {
  log_line(GGML_LOG_LEVEL_ERROR, fmt::format("Oarlock: {}", reason));
  return status;
}

ggml_status compute_graph(ggml_backend_t backend, ggml_cgraph* graph) try {
  return backend_in(backend).compute(*graph);
} catch (const std::bad_alloc&) {
  return failed(GGML_STATUS_ALLOC_FAILED, "out of memory");
} catch (const Error& error) {
  return failed(error.code() == ErrorCode::out_of_memory ? GGML_STATUS_ALLOC_FAILED : GGML_STATUS_FAILED,
                error.what());
} catch (const std::exception& error) {
  return failed(GGML_STATUS_FAILED, error.what());
}

}  // namespace

ggml_backend_t make_backend(ggml_backend_dev_t device) try {
  static ggml_guid guid{'o',  'a',  'r',  'l',  'o',  'c',  'k',  0x3D,
                        0x91, 0x5E, 0xC4, 0x27, 0x8B, 0x60, 0xF2, 0x1A};
  ggml_backend_i calls{};
  calls.get_name = [](ggml_backend_t backend) { return ggml_backend_dev_name(backend->device); };
  calls.free = [](ggml_backend_t backend) {
    delete &backend_in(backend);
    delete backend;
  };
  calls.graph_compute = compute_graph;
  calls.graph_optimize = [](ggml_backend_t, ggml_cgraph* graph,
                            ggml_backend_graph_optimize_params* allocator) {
    prepare_fusions(*graph, *allocator);
  };
  return new ggml_backend{.guid = &guid, .iface = calls, .device = device, .context = new Backend};
} catch (const std::exception& error) {
  failed(GGML_STATUS_FAILED, error.what());
  return nullptr;
}

void set_threads(ggml_backend_t backend, int threads) {
  latest_threads = backend_in(backend).threads = threads;
}

void set_abort_callback(ggml_backend_t backend, ggml_abort_callback callback, void* data) {
  backend_in(backend).abort_callback = callback;
  backend_in(backend).abort_data = data;
}

}  // namespace oarlock::ggml
