#include "models.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <map>

#include "display.hpp"
#include "oarlock/error.hpp"

namespace oarlock::cli {
namespace {

volatile std::sig_atomic_t caught_signal = 0;

struct Interrupted {};

/// Lets packing stop at the next tensor, and remove an unfinished file that has a name. A second signal stops
/// it at once, except for SIGHUP, which both the shell and the kernel send when a terminal closes.
void defer_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    const auto before = std::signal(number, [](int caught) {
      caught_signal = caught;
      if (caught != SIGHUP) std::signal(caught, SIG_DFL);
    });
    if (before == SIG_IGN) std::signal(number, SIG_IGN);
  }
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size then fails as a full disk does.
}

int file_version_of(const PackedLayout& layout) {
  if (layout.scale_type > ScaleType::two_level || layout.kernel.axes() > 0) return 3;
  return std::max(traits_of(layout.storage).file_version,
                  layout.scale_type != ScaleType::f32 || layout.has_offsets ? 2 : 1);
}

std::size_t total_size(const Model& model) {
  std::size_t total = 0;
  for (const ModelEntry& entry : model.entries()) total += entry.bytes.size();
  return total;
}

/// Four bits leave an error of about 0.1, which a block's weights bear and the logits do not.
void warn_if_harmful(const ModelEntry& entry, double error, const Vocabulary& vocabulary) {
  const bool is_delicate = vocabulary.is_embedding_or_output(entry) || is_router(entry);
  if (error < (is_delicate ? 0.03 : 0.2)) return;
  fmt::print(stderr,
             "oarlock: warning: {0} has a relative error of {1:.2g}, which is likely to harm the model; pass "
             "--storage '{0}={2}'\n",
             printable(entry.name), error, traits_of(entry.layout->storage).bits < 8 ? "int8" : "bf16");
}

}  // namespace

void pack_command(const PackArguments& arguments) {
  const PackPlan plan(arguments);
  const Model& source = plan.source;
  std::map<std::string, double> errors;
  defer_signals();
  try {
    const ProgressLine line;
    line.show(0, arguments.model);
    pack_model(source, arguments.output, plan.requests, [&](const PackProgress& progress) {
      if (caught_signal != 0) throw Interrupted();
      line.show(progress.share_done, progress.name);
      if (progress.layout) errors[std::string(progress.name)] = progress.relative_error;
    });
  } catch (const Interrupted&) {
    std::signal(caught_signal, SIG_DFL);
    std::raise(caught_signal);
  }

  const Model packed = load(arguments.output);
  const EntryTable table(packed);
  if (!errors.empty()) fmt::print("{}  relative error\n", table.heading());
  for (const auto& [name, error] : errors) fmt::print("{}  {:.2g}\n", table.row(packed.entry(name)), error);
  for (const auto& [reason, names] : plan.spared) {
    fmt::print("{}: {}{}\n", reason, printable(names.front()),
               names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : "");
  }
  fmt::print("{}: {} packed, {} unchanged; {}, from {}\n", arguments.output, errors.size(),
             packed.entries().size() - errors.size(), size_text(total_size(packed)),
             size_text(total_size(source)));
  std::fflush(stdout);
  for (const auto& [name, error] : errors) warn_if_harmful(packed.entry(name), error, plan.vocabulary);
}

void inspect_command(const std::string& path, bool verify) {
  // Checking a mapped file takes no memory, and none of its pages are touched here.
  const Model model = load(path, {.map = verify ? std::optional(true) : std::nullopt, .verify = verify});
  const EntryTable table(model);
  fmt::print("{}\n", table.heading());
  std::size_t packed = 0;
  int version = 0;
  for (const ModelEntry& entry : model.entries()) {
    fmt::print("{}\n", table.row(entry));
    packed += entry.layout ? 1 : 0;
    if (is_packed_in_file(entry)) version = std::max(version, file_version_of(*entry.layout));
  }
  for (const auto& [key, value] : model.metadata())
    fmt::print("Metadata: {:.80} = {:.200}\n", printable(key), printable(value));
  fmt::print("{} packed{}, {} plain; {}\n", packed,
             version > 0 ? fmt::format(" in layout version {}", version) : "",
             model.entries().size() - packed, size_text(total_size(model)));
  if (verify) fmt::print("Verified: all data matches its checksums\n");
}

}  // namespace oarlock::cli
