#include "worker.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <limits>
#include <sstream>

namespace bench {
namespace {

constexpr double usual_turn = 0.01;

std::string program_argument;

auto& operations() {
  static std::map<std::string, std::function<Trial(const Case&)>> all;
  return all;
}

double seconds_for(const std::function<void()>& work, Index calls) {
  const auto start = std::chrono::steady_clock::now();
  for (Index call = 0; call < calls; ++call) work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The median of samples taken over a turn, after a third as long to warm the caches and settle the clock
/// speed.
double seconds_per_call(const std::function<void()>& work, double turn = usual_turn) {
  Index calls = 1;
  double sample = seconds_for(work, calls);
  if (sample > 5 * turn) return sample;
  for (double warmed = sample; warmed < turn / 3; warmed += sample) {
    if (sample < turn / 30) calls *= 2;
    sample = seconds_for(work, calls);
  }
  std::vector<double> samples;
  for (double spent = 0; spent < turn; spent += samples.back()) samples.push_back(seconds_for(work, calls));
  std::ranges::sort(samples);
  return samples[(samples.size() - 1) / 2] / static_cast<double>(calls);
}

Case parse(const std::string& line) {
  Case parsed;
  std::istringstream words(line);
  words >> parsed.operation;
  for (std::string key, value; std::getline(words >> std::ws, key, '=') && words >> value;)
    parsed.fields[key] = value;
  return parsed;
}

/// Leaves the fastest way alone in the trial, and returns the worst error of any.
double keep_fastest_way(Trial& trial) {
  double error = 0;
  double best = std::numeric_limits<double>::infinity();
  std::function<void()> fastest;
  for (const auto& way : trial.ways) {
    way();
    if (const double found = trial.error(); !(found <= error)) error = found;
    const double seconds = trial.ways.size() > 1 ? std::min(seconds_per_call(way), seconds_per_call(way)) : 0;
    if (seconds < best) {
      best = seconds;
      fastest = way;
    }
  }
  trial.ways = {fastest};
  return error;
}

}  // namespace

Index Case::number(const std::string& key, Index fallback) const {
  return fields.contains(key) ? std::stoll(fields.at(key)) : fallback;
}

std::string Case::word(const std::string& key, const std::string& fallback) const {
  return fields.contains(key) ? fields.at(key) : fallback;
}

Operation::Operation(const std::string& name, std::function<Trial(const Case&)> prepare) {
  operations()[name] = std::move(prepare);
}

const std::string& argument() { return program_argument; }

int threads() {
  const char* count = std::getenv("OARLOCK_NUM_THREADS");
  return count != nullptr ? std::stoi(count) : 1;
}

std::shared_ptr<void> allocate(Index bytes) {
  const auto size = static_cast<std::size_t>(bytes / 64 + 1) * 64;
  return {std::memset(std::aligned_alloc(64, size), 0, size), std::free};
}

namespace {

/// glibc's own request for huge pages misses a heap that grows in small steps, and in some programs is never
/// made. The harness has freed memory stay in the heap.
void put_heap_on_huge_pages() {
  constexpr std::size_t bytes = std::size_t{4} << 30;
  void* heap = std::aligned_alloc(std::size_t{2} << 20, bytes);
  madvise(heap, bytes, MADV_HUGEPAGE);
  std::free(heap);
}

}  // namespace
}  // namespace bench

int main(int count, char** arguments) {
  using namespace bench;
  if (count > 1) program_argument = arguments[1];
  put_heap_on_huge_pages();
  Trial trial;
  for (std::string line; std::getline(std::cin, line); std::cout << std::endl) {
    const Case wanted = parse(line);
    if (wanted.operation == "about") {
      std::cout << about();
    } else if (wanted.operation == "time") {
      const double turn = std::stod(wanted.word("seconds", std::to_string(usual_turn)));
      std::cout << (trial.seconds ? trial.seconds() : seconds_per_call(trial.ways.front(), turn));
    } else {
      trial = {};
      if (operations().contains(wanted.operation)) trial = operations()[wanted.operation](wanted);
      if (trial.ways.empty() && !trial.seconds) {
        std::cout << "unsupported";
      } else {
        std::cout << keep_fastest_way(trial);
      }
    }
  }
}
