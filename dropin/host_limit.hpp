#pragma once

namespace oarlock::dropin {

/// The thread count to which the program has lowered its own OpenBLAS or MKL, or 0 if it has not. Tools such
/// as threadpoolctl find a BLAS by its file's name, so they reach that library and not this one.
int host_limit();

}  // namespace oarlock::dropin
