#pragma once

#include "bindings.hpp"
#include "oarlock/packed.hpp"

namespace oarlock::python {

inline std::int64_t group_size_of(nb::handle packing) {
  std::int64_t size = 0;
  if (!nb::try_cast(packing.attr("group_size"), size)) throw nb::type_error("group_size must fit in 64 bits");
  return size;
}

/// The options in `oarlock._weights.Packing`, and what keeps their calibration valid.
struct Packing {
  explicit Packing(nb::handle given)
      : calibration(given.attr("calibration")),
        options{.storage = storage_named(nb::cast<std::string_view>(given.attr("storage"))),
                .group_size = group_size_of(given),
                .vendor_format = nb::cast<bool>(given.attr("vendor_format")),
                .scale_type = scale_type_named(nb::cast<std::string_view>(given.attr("scale_type"))),
                .search_scales = nb::cast<bool>(given.attr("search_scales")),
                .zero_points = nb::cast<bool>(given.attr("zero_points")),
                .calibration = calibration} {}

  Input calibration;
  PackOptions options;
};

}  // namespace oarlock::python
