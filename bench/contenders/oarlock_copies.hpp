#pragma once

#include <utility>

#include "oarlock/packed.hpp"
#include "product_data.hpp"

namespace bench {

/// Copies of the weight, kept while only the rows change: making them takes longer than timing.
inline std::vector<const oarlock::PackedWeight*> copies_for(
    Case wanted, const ProductData& data, const std::function<oarlock::PackedWeight()>& make_weight) {
  static std::map<std::string, std::string> made_for;
  static std::vector<oarlock::PackedWeight> copies;
  wanted.fields.erase("m");
  if (std::exchange(made_for, wanted.fields) != wanted.fields) {
    copies.clear();
    copies.push_back(make_weight());
    while (std::ssize(copies) < data.copies(std::ssize(copies[0].bytes())))
      copies.push_back(copies[0].clone());
  }
  std::vector<const oarlock::PackedWeight*> pointers;
  pointers.reserve(copies.size());
  for (const oarlock::PackedWeight& copy : copies) pointers.push_back(&copy);
  return pointers;
}

}  // namespace bench
