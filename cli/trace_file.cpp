#include <cerrno>
#include <cstring>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "workload.hpp"

namespace oarlock::cli {
namespace {

using nlohmann::json;

DType dtype_named(const std::string& name) {
  for (int number = 0; number <= static_cast<int>(DType::boolean); ++number) {
    if (name_of(static_cast<DType>(number)) == name) return static_cast<DType>(number);
  }
  throw Error(ErrorCode::bad_file, "'" + name + "' is no element type");
}

TracedCall call_from(const json& record, std::int64_t line) {
  TracedCall call{.operation = record.at("op"),
                  .operands = {},
                  .threads = record.at("threads"),
                  .alpha = record.value("alpha", 1.0),
                  .beta = record.value("beta", 0.0),
                  .parameter = record.value("parameter", 0.0),
                  .storage = storage_named(record.value("storage", "as_given")),
                  .first_line = line};
  for (const json& operand : record.at("operands")) {
    const auto dims = [&](const char* key) { return Dims(operand.at(key).get<std::vector<std::int64_t>>()); };
    call.operands.push_back({dtype_named(operand.at("dtype")), dims("shape"), dims("strides")});
  }
  return call;
}

/// Calls that differ only in what cannot change their time count as one.
void drop_details(json& record) {
  record.erase("ns");
  record.erase("backend");
  record.erase("plan");
  const bool is_factor = record.at("op") == "axpy" || record.at("op") == "scale";
  for (const char* key : {"alpha", "beta", is_factor ? "parameter" : ""}) {
    // JSON has no infinity or NaN, so those were written as null.
    if (record.contains(key) && record[key] != 0 && record[key] != 1) record[key] = 0.5;
  }
  if (record.contains("parameter") && record["parameter"].is_null()) record["parameter"] = 1.5;
}

}  // namespace

std::vector<TracedCall> read_trace(const std::string& path) {
  std::ifstream file(path);
  std::vector<TracedCall> calls;
  std::map<std::string, std::size_t> places;
  std::int64_t number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    try {
      json record = json::parse(line);
      drop_details(record);
      const auto [place, is_new] = places.try_emplace(record.dump(), calls.size());
      if (is_new) calls.push_back(call_from(record, number));
      ++calls[place->second].count;
    } catch (const std::exception& error) {
      throw Error(ErrorCode::bad_file,
                  path + ": line " + std::to_string(number) + " is not a traced call: " + error.what());
    }
  }
  if (!file.eof()) throw Error(ErrorCode::io, path + ": " + std::strerror(errno));
  return calls;
}

}  // namespace oarlock::cli
