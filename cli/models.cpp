#include "models.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <csignal>
#include <map>

#include "display.hpp"
#include "oarlock/error.hpp"

namespace oarlock::cli {
namespace {

volatile std::sig_atomic_t caught_signal = 0;

struct Interrupted {};

/// Lets packing stop at the next tensor, and remove its unfinished file. A second signal stops it at once.
void defer_signals() {
  for (const int number : {SIGINT, SIGTERM}) {
    const auto before = std::signal(number, [](int caught) {
      caught_signal = caught;
      std::signal(caught, SIG_DFL);
    });
    if (before == SIG_IGN) std::signal(number, SIG_IGN);
  }
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size then fails as a full disk does.
}

bool matches(const std::vector<std::string>& patterns, const ModelEntry& entry) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), entry.name.c_str(), 0) == 0;
  });
}

/// A pattern with a slip in it would give a file that loads, and is wrong.
template <class Filter>
void check_patterns(const char* option, const std::vector<std::string>& patterns, const Model& model,
                    const char* noun, const Filter& counts) {
  for (const std::string& pattern : patterns) {
    const auto is_hit = [&](const ModelEntry& entry) { return counts(entry) && matches({pattern}, entry); };
    if (std::ranges::none_of(model.entries(), is_hit)) {
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("{} '{}' matches no {}; a pattern covers a whole name, as in '*.attn.*'",
                              option, pattern, noun));
    }
  }
}

std::map<std::string, PackRequest> requests_for(const Model& model, const PackArguments& arguments) {
  const auto is_chosen = [&](const ModelEntry& entry) {
    return is_weight(entry) && !matches(arguments.keep, entry) &&
           (!entry.layout || arguments.options.storage != Storage::as_given);
  };
  check_patterns("--keep", arguments.keep, model, "tensor", [](const ModelEntry&) { return true; });
  check_patterns("--transpose", arguments.transpose, model, "weight that is to be packed", is_chosen);
  std::map<std::string, PackRequest> requests;
  for (const ModelEntry& entry : model.entries()) {
    if (is_chosen(entry)) requests[entry.name] = {arguments.options, matches(arguments.transpose, entry)};
  }
  return requests;
}

std::size_t total_size(const Model& model) {
  std::size_t total = 0;
  for (const ModelEntry& entry : model.entries()) total += entry.bytes.size();
  return total;
}

}  // namespace

bool is_weight(const ModelEntry& entry) {
  const bool is_float = entry.dtype == DType::f64 || entry.dtype == DType::f32 ||
                        entry.dtype == DType::bf16 || entry.dtype == DType::f16;
  return (entry.layout || is_float) && entry.shape.size() == 2 && !entry.bytes.empty();
}

void pack_command(const PackArguments& arguments) {
  const Model source = load(arguments.model);
  const std::map<std::string, PackRequest> requests = requests_for(source, arguments);
  std::map<std::string_view, double> errors;
  defer_signals();
  try {
    const ProgressLine line;
    line.show(0, arguments.model);
    pack_model(source, arguments.output, requests, [&](const PackProgress& progress) {
      if (caught_signal != 0) throw Interrupted();
      line.show(progress.share_done, progress.name);
      if (progress.layout) errors[progress.name] = progress.relative_error;
    });
  } catch (const Interrupted&) {
    std::raise(caught_signal);
  }

  const Model packed = load(arguments.output);
  const EntryTable table(packed);
  fmt::print("{}  relative error\n", table.heading());
  for (const auto& [name, error] : errors) fmt::print("{}  {:.2g}\n", table.row(packed.entry(name)), error);
  fmt::print("{}: {} packed, {} unchanged; {}, from {}\n", arguments.output, errors.size(),
             packed.entries().size() - errors.size(), size_text(total_size(packed)),
             size_text(total_size(source)));
}

void inspect_command(const std::string& path, bool verify) {
  const Model model = load(path, {.verify = verify});
  const EntryTable table(model);
  fmt::print("{}\n", table.heading());
  std::size_t packed = 0;
  for (const ModelEntry& entry : model.entries()) {
    fmt::print("{}\n", table.row(entry));
    packed += entry.layout ? 1 : 0;
  }
  for (const auto& [key, value] : model.metadata())
    fmt::print("Metadata: {:.80} = {:.200}\n", printable(key), printable(value));
  fmt::print("{} packed{}, {} plain; {}\n", packed,
             packed == 0 ? "" : fmt::format(" in layout version {}", packed_layout_version),
             model.entries().size() - packed, size_text(total_size(model)));
  if (verify) fmt::print("Verified: all data matches its checksums\n");
}

}  // namespace oarlock::cli
