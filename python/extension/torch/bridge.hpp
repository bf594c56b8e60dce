#pragma once

#include "../convolution.hpp"
#include "oarlock/oarlock.hpp"

// PyTorch's tensors and threads. Tensors come as its own DLPack capsules and are read in place, as a call
// through NumPy would cost more than a small layer.

namespace oarlock::python {

using Index = std::int64_t;

void find_open_mp(const nb::bytes& library);

/// What `oarlock.use` has chosen, but on PyTorch's OpenMP threads.
const Context& context_on(int threads);

/// No view for None.
View tensor(nb::handle capsule);

/// A layout as seven numbers, and then those of its kernel if it has one.
Numbers numbers_of(const PackedLayout& layout);
PackedLayout layout_from(const Numbers& numbers);

/// The caller keeps the bytes alive.
PackedWeight borrowed(const ConstView& bytes, const PackedLayout& layout);

void bind_recurrence(nb::module_& module);
void bind_stretch(nb::module_& module);

}  // namespace oarlock::python
