#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "oarlock/linear.hpp"

namespace oarlock::cli {

struct BenchArguments {
  std::string model;
  std::vector<std::int64_t> rows{1, 16, 256};
  std::vector<std::string> shapes;  // "MxNxK"
  std::vector<Storage> storages{Storage::as_given};
  std::int64_t group_size = 0;
  Arithmetic arithmetic = Arithmetic::full;
  std::vector<std::string> vendors;  // Empty for all that are found, or "none".
  int threads = 0;
  bool json = false;
};

/// One weight at one number of rows.
struct BenchResult {
  std::string name;    // Of the first such weight in the model, if there is one.
  std::int64_t count;  // Of such weights.
  PackedLayout layout;
  std::int64_t rows;
  double seconds;
  double error;
  double compute_seconds;  // At the peak rate of multiply-adds.
  double memory_seconds;   // To read the packed weight.
  std::map<std::string, double> vendor_seconds = {};
};

struct BenchReport {
  Context context;
  double peak_flops = 0;
  std::vector<std::string> vendors = {};
  std::vector<BenchResult> results = {};
};

BenchReport run_bench(const BenchArguments& arguments);

void print_table(const BenchReport& report);
void print_json(const BenchReport& report);

}  // namespace oarlock::cli
