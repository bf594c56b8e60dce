#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <oarlock/oarlock.hpp>
#include <optional>
#include <regex>
#include <sstream>
#include <stdexcept>
#include <string>

using Index = std::int64_t;
using nlohmann::json;

/// The table that this decoder shares with those in Python.
inline const json& known() {
  static const json table = json::parse(
#include "known.inc"
  );
  return table;
}

/// A model's settings, from GGUF's metadata or from config.json. Each is taken by its name in transformers,
/// and `refuse_the_rest` objects to any that would have mattered and was not taken.
class Settings {
 public:
  explicit Settings(const oarlock::Model& model)
      : is_gguf(model.metadata().contains("general.architecture")) {
    if (is_gguf) {
      read_gguf(model.metadata());
    } else {
      read_config(model);
    }
  }

  template <class T>
  T take(const std::string& name, std::optional<T> otherwise = {}) {
    std::optional<T> found;
    for (const std::string key : known()["spellings"].value(name, json::array({name}))) {
      const json value = left_.value(key, json());
      left_.erase(key);
      if (value.is_null() || found) continue;
      if (value.is_number() ? !json(T()).is_number() : value.type() != json(T()).type()) refuse(key, value);
      found = value.get<T>();
    }
    if (!found && !otherwise) throw std::runtime_error("the model does not give its " + name);
    return found ? *found : *otherwise;
  }

  double positive(const std::string& name, std::optional<double> otherwise = {}) {
    const double value = take(name, otherwise);
    if (!(value > 0)) throw std::runtime_error("the model's " + name + " is out of range");
    return value;
  }

  Index size(const std::string& name, std::optional<double> otherwise = {}) {
    const double value = positive(name, otherwise);
    if (value >= 0x1p31 || value != static_cast<double>(static_cast<Index>(value)))
      throw std::runtime_error("the model's " + name + " is out of range");
    return static_cast<Index>(value);
  }

  void refuse_the_rest() const {
    for (const auto& [key, value] : left_.items()) {
      if (value.is_null() || holds(known()["harmless_settings"], key)) continue;
      const json implemented = known()["implemented_values"].value(key, json::array());
      for (const json& each : value.is_array() ? value : json::array({value})) {
        if (!holds(implemented, each)) refuse(key, each);
      }
    }
  }

  const bool is_gguf;
  std::string architecture;

 private:
  static bool holds(const json& list, const json& value) {
    return std::find(list.begin(), list.end(), value) != list.end();
  }

  [[noreturn]] void refuse(const std::string& key, const json& value) const {
    throw std::runtime_error("the setting " + (is_gguf ? architecture + "." : "") + key + " = " +
                             value.dump(-1, ' ', true).substr(0, 80) + " is not implemented");
  }

  void read_gguf(const oarlock::Metadata& metadata) {
    architecture = metadata.at("general.architecture");
    for (const auto& [key, text] : metadata) {
      if (!key.starts_with(architecture + ".")) continue;
      const json value = json::parse(text, nullptr, false);
      left_[key.substr(architecture.size() + 1)] = value.is_discarded() ? json(text) : value;
    }
  }

  void read_config(const oarlock::Model& model) {
    const auto kept = model.metadata().find("config.json");
    const auto beside = std::filesystem::path(model.files().front()).replace_filename("config.json");
    if (kept == model.metadata().end() && !exists(beside))
      throw std::runtime_error(beside.string() + " is missing");
    const std::string text = kept != model.metadata().end()
                                 ? kept->second
                                 : (std::ostringstream() << std::ifstream(beside).rdbuf()).str();
    // Python writes numbers that JSON lacks. As strings, they are refused wherever they matter.
    left_ = json::parse(std::regex_replace(text, std::regex(R"((-?Infinity|NaN)(?=\s*[,\]}]))"), "\"$1\""));
    architecture = take<std::string>("model_type", "");
    // As in transformers, rope_scaling takes the place of all of rope_parameters.
    const std::string home = left_.value("rope_scaling", json()).empty() ? "rope_parameters" : "rope_scaling";
    const json rotary = left_.value(home, json());
    if (!rotary.is_null() && !rotary.is_object()) refuse(home, rotary);
    for (const auto& item : rotary.items()) left_[home + "." + item.key()] = item.value();
    left_.erase("rope_scaling");
    left_.erase("rope_parameters");
  }

  json left_ = json::object();
};
