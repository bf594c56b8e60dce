#include "backends.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <map>

#include "workload.hpp"

namespace oarlock::cli {
namespace {

double seconds_for(const std::function<void(const Context&)>& call, const Context& context, int times) {
  const auto start = std::chrono::steady_clock::now();
  for (int time = 0; time < times; ++time) call(context);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / times;
}

std::string label_of(const TracedCall& call) {
  constexpr std::size_t widest = 58;
  std::string label = fmt::format("{} {}", call.operation, name_of(call.operands[0].dtype));
  for (const TracedCall::Operand& operand : call.operands) {
    const std::string shape = fmt::format(" [{}]", fmt::join(operand.shape, ", "));
    if (label.size() + shape.size() > widest) return label + " ...";
    label += shape;
  }
  return label;
}

}  // namespace

std::vector<double> time_on_each(const std::function<void(const Context&)>& call,
                                 const std::vector<Context>& contexts) {
  std::vector<double> best;
  best.reserve(contexts.size());
  for (const Context& context : contexts) best.push_back(seconds_for(call, context, 1));
  for (int turn = 0; turn < 4; ++turn) {
    const double fastest = std::ranges::min(best);
    for (std::size_t index = 0; index < contexts.size(); ++index) {
      if (turn > 0 && best[index] > std::max(3 * fastest, 0.01)) continue;  // It will not catch up.
      const int times = static_cast<int>(std::clamp(0.001 / best[index], 1.0, 10000.0));
      best[index] = std::min(best[index], seconds_for(call, contexts[index], times));
    }
  }
  return best;
}

std::vector<BackendInfo> usable_backends() {
  std::vector<BackendInfo> found = backends();
  const std::string chosen = Context().options().backend;
  if (chosen != "native" && std::ranges::count(found, chosen, &BackendInfo::name) == 0)
    found.push_back(backend_info(chosen));
  return found;
}

void print_backends() {
  const ContextOptions options = Context().options();
  fmt::print("Back end: {}\n", options.backend);
  if (!options.lapack.empty() && options.lapack != "native")
    fmt::print("LAPACK:   {}\n", backend_info(options.lapack).lapack_path);
  const std::vector<BackendInfo> found = usable_backends();
  fmt::print("Vendors' libraries:{}\n", found.empty() ? " none found" : "");
  for (const BackendInfo& info : found) {
    fmt::print("  {:<10} {:<8} {}-bit  {}\n", info.name, info.version.empty() ? "-" : info.version,
               info.integer_bits, info.path);
    if (info.lapack_path != info.path)
      fmt::print("  {:<28}LAPACK: {}\n", "", info.lapack_path.empty() ? "none" : info.lapack_path);
    if (!info.missing_routines.empty())
      fmt::print("  {:<28}lacks: {}\n", "", fmt::join(info.missing_routines, " "));
  }
}

void replay(const std::string& path) {
  unsetenv("OARLOCK_TRACE");  // Or the replay would append to the file that it reads.
  const std::vector<TracedCall> calls = read_trace(path);
  std::vector<std::string> names{"native"};
  for (const BackendInfo& info : usable_backends()) names.push_back(info.name);

  fmt::print("{:<62}{:>9} {:>11}\n", "total ms for", "calls", fmt::join(names, " "));
  std::vector<double> totals(names.size());
  std::map<std::string, std::int64_t> left_out;
  for (const TracedCall& call : calls) {
    try {
      const auto run = prepare_call(call);
      if (!run) {
        left_out[call.operation] += call.count;
        continue;
      }
      // Packed weights are ours on every back end, so one timing serves all, and adds no noise to the choice.
      std::vector<Context> contexts;
      for (std::size_t index = 0; index < (call.operation == "linear" ? 1 : names.size()); ++index) {
        contexts.emplace_back(ContextOptions{.backend = names[index], .threads = call.threads});
      }
      std::vector<double> times = time_on_each(run, contexts);
      times.resize(names.size(), times[0]);
      for (std::size_t index = 0; index < names.size(); ++index)
        totals[index] += times[index] *= 1e3 * static_cast<double>(call.count);
      fmt::print("{:<62}{:>9} {:>11.4f}\n", label_of(call), call.count, fmt::join(times, " "));
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("{}: line {}: {}", path, call.first_line, error.what()));
    }
  }
  if (totals[0] == 0) throw Error(ErrorCode::bad_file, path + ": there is no call that can be replayed");

  fmt::print("{:<71} {:>11.4f}\n", "all", fmt::join(totals, " "));
  if (!left_out.empty()) {
    fmt::print("Left out:");
    for (const auto& [operation, count] : left_out) fmt::print(" {} ({})", operation, count);
    fmt::print("\n");
  }
  fmt::print("Fastest: {}\n", names[std::ranges::min_element(totals) - totals.begin()]);
}

}  // namespace oarlock::cli
