#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "bench.hpp"
#include "display.hpp"

namespace oarlock::cli {
namespace {

double gflops(const BenchResult& result, double seconds) {
  return 2e-9 * static_cast<double>(result.rows) *
         static_cast<double>(result.layout.outputs * result.layout.inputs) / seconds;
}

double share_of_limit(const BenchResult& result) {
  return std::max(result.compute_seconds, result.memory_seconds) / result.seconds;
}

const char* limit_name(const BenchResult& result) {
  return result.compute_seconds >= result.memory_seconds ? "FMA" : "read";
}

std::string time_text(double seconds) {
  if (seconds >= 0.9995) return fmt::format("{:.2f} s ", seconds);
  return seconds >= 0.9995e-3 ? fmt::format("{:.3g} ms", seconds * 1e3)
                              : fmt::format("{:.3g} us", seconds * 1e6);
}

}  // namespace

void print_table(const BenchReport& report) {
  fmt::print("{}: {} kernels, {} thread{}, {:.0f} GFLOP/s at the f32 peak\n\n", cpu_info().name,
             name_of(report.context.isa()), report.context.threads(),
             report.context.threads() == 1 ? "" : "s", report.peak_flops * 1e-9);
  fmt::print("{:<13}{:>5}  {:<9}{:>5}{:>10}{:>9}{:>11}{:>9}", "out x in", "count", "storage", "rows", "time",
             "GFLOP/s", "of limit", "error");
  for (const std::string& vendor : report.vendors) fmt::print("  {:>8}", vendor);
  fmt::print("\n");
  for (const BenchResult& result : report.results) {
    fmt::print("{:<13}{:>5}  {:<9}{:>5}{:>10}{:>9.1f}{:>5.0f}% {:<4}{:>9.1e}",
               fmt::format("{}x{}", result.layout.outputs, result.layout.inputs), result.count,
               storage_text(result.layout), result.rows, time_text(result.seconds),
               gflops(result, result.seconds), 100 * share_of_limit(result), limit_name(result),
               result.error);
    for (const std::string& vendor : report.vendors) {
      fmt::print("  {:>{}.1f}", gflops(result, result.vendor_seconds.at(vendor)),
                 std::max<std::size_t>(vendor.size(), 8));
    }
    fmt::print("\n");
  }
  fmt::print("\nThe limit is the slower of the FMA peak and reading the weight. Errors are against f64.\n");
  if (!report.vendors.empty())
    fmt::print("A vendor's column is the GFLOP/s of its gemm on unpacked weights.\n");
}

void print_json(const BenchReport& report) {
  using Json = nlohmann::ordered_json;
  Json results = Json::array();
  for (const BenchResult& result : report.results) {
    Json vendors = Json::object();
    for (const auto& [vendor, seconds] : result.vendor_seconds)
      vendors[vendor] = {{"seconds", seconds}, {"gflops", gflops(result, seconds)}};
    results.push_back({{"name", result.name},
                       {"count", result.count},
                       {"rows", result.rows},
                       {"outputs", result.layout.outputs},
                       {"inputs", result.layout.inputs},
                       {"storage", name_of(result.layout.storage)},
                       {"group_size", result.layout.group_size},
                       {"seconds", result.seconds},
                       {"gflops", gflops(result, result.seconds)},
                       {"limit", limit_name(result)},
                       {"share_of_limit", share_of_limit(result)},
                       {"error", result.error},
                       {"vendors", vendors}});
  }
  const Json all{{"version", version()},
                 {"cpu", cpu_info().name},
                 {"isa", name_of(report.context.isa())},
                 {"threads", report.context.threads()},
                 {"peak_gflops", report.peak_flops * 1e-9},
                 {"results", results}};
  fmt::print("{}\n", all.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace oarlock::cli
