#pragma once

#include "oarlock/context.hpp"

// Each kernel source is compiled once for each instruction set, and defines a constant table of functions in
// the namespace of that set. OARLOCK_DECLARE_KERNELS(Table, name) declares them all, with `name(isa)` to pick
// one.

#define OARLOCK_DECLARE_FOR_ISA(isa, Table, name) \
  namespace isa {                                 \
  extern const Table name;                        \
  }

#if defined(OARLOCK_ONLY_ISA)
#define OARLOCK_DECLARE_KERNELS(Table, name)             \
  OARLOCK_DECLARE_FOR_ISA(OARLOCK_ONLY_ISA, Table, name) \
  inline const Table& name(Isa) { return OARLOCK_ONLY_ISA::name; }
#elif defined(__x86_64__)
#define OARLOCK_DECLARE_KERNELS(Table, name)                                                   \
  OARLOCK_DECLARE_FOR_ISA(avx512, Table, name)                                                 \
  OARLOCK_DECLARE_FOR_ISA(avx2, Table, name)                                                   \
  OARLOCK_DECLARE_FOR_ISA(portable, Table, name)                                               \
  inline const Table& name(Isa isa) {                                                          \
    return isa == Isa::avx512 ? avx512::name : isa == Isa::avx2 ? avx2::name : portable::name; \
  }
#elif defined(__aarch64__)
#define OARLOCK_DECLARE_KERNELS(Table, name)     \
  OARLOCK_DECLARE_FOR_ISA(neon, Table, name)     \
  OARLOCK_DECLARE_FOR_ISA(portable, Table, name) \
  inline const Table& name(Isa isa) { return isa == Isa::neon ? neon::name : portable::name; }
#else
#define OARLOCK_DECLARE_KERNELS(Table, name)     \
  OARLOCK_DECLARE_FOR_ISA(portable, Table, name) \
  inline const Table& name(Isa) { return portable::name; }
#endif
