#include "emulated_vnni.hpp"

#if defined(__x86_64__) && defined(__linux__)

#include <cpuid.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "support/machine.hpp"

namespace oarlock::test {
namespace {

using Register = std::array<std::uint8_t, 64>;

/// Where XSAVE keeps each component. The first 16 registers are spread over three, and the others are in a
/// fourth.
enum Component : unsigned { sse = 1, avx = 2, zmm_upper = 6, zmm_high = 7 };
std::array<unsigned, 8> component_starts{0, 160};

/// Calls `use(saved bytes, first byte of the register, count)` on each piece of a register, up to `size`
/// bytes.
template <class Use>
void for_each_piece(std::uint8_t* saved, unsigned index, unsigned size, const Use& use) {
  const auto visit = [&](Component component, unsigned first, unsigned count) {
    std::uint8_t& in_use = saved[512];
    if ((in_use >> component & 1) == 0)
      std::memset(saved + component_starts[component], 0, std::size_t{16} * count);
    in_use |= 1U << component;
    use(saved + component_starts[component] + std::size_t{index % 16} * count, first, count);
  };
  if (index >= 16) return visit(zmm_high, 0, 64);
  visit(sse, 0, 16);
  visit(avx, 16, 16);
  if (size == 64) visit(zmm_upper, 32, 32);
}

template <class T>
T element(const Register& bytes, std::size_t first, std::size_t index) {
  T value;
  std::memcpy(&value, &bytes[first + index * sizeof(T)], sizeof(T));
  return value;
}

void emulate(int /*signal*/, siginfo_t* /*info*/, void* context) {
  mcontext_t& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
  const auto* code =
      reinterpret_cast<const std::uint8_t*>(machine.gregs[REG_RIP]);  // NOLINT(performance-no-int-to-ptr)
  while (*code == 0x2E) ++code;                                       // The assembler's padding.
  const bool is_evex = code[0] == 0x62;
  const unsigned opcode = code[is_evex ? 4 : 3];
  const unsigned operands = code[is_evex ? 5 : 4];
  if ((!is_evex && code[0] != 0xC4) || (opcode != 0x50 && opcode != 0x52) || operands >> 6 != 3) std::abort();
  const auto flag = [&](int byte, int bit, int weight) { return (~code[byte] >> bit & 1) * weight; };
  const unsigned target = (operands >> 3 & 7) + flag(1, 7, 8) + (is_evex ? flag(1, 4, 16) : 0);
  const unsigned first = (~code[2] >> 3 & 15) + (is_evex ? flag(3, 3, 16) : 0);
  const unsigned second = (operands & 7) + flag(1, 5, 8) + (is_evex ? flag(1, 6, 16) : 0);
  const unsigned size = is_evex ? 64 : 32;

  auto* saved = reinterpret_cast<std::uint8_t*>(machine.fpregs);
  const auto read = [&](unsigned index) {
    Register bytes{};
    for_each_piece(saved, index, size,
                   [&](auto* piece, unsigned at, unsigned count) { std::memcpy(&bytes[at], piece, count); });
    return bytes;
  };
  Register sums = read(target);
  const Register a = read(first), b = read(second);
  for (std::size_t lane = 0; lane < size; lane += 4) {
    auto sum = element<std::uint32_t>(sums, lane, 0);
    for (std::size_t i = 0; i < (opcode == 0x50 ? 4 : 2); ++i) {
      sum += opcode == 0x50 ? element<std::uint8_t>(a, lane, i) * element<std::int8_t>(b, lane, i)
                            : element<std::int16_t>(a, lane, i) * element<std::int16_t>(b, lane, i);
    }
    std::memcpy(&sums[lane], &sum, sizeof sum);
  }
  for_each_piece(saved, target, size,
                 [&](auto* piece, unsigned at, unsigned count) { std::memcpy(piece, &sums[at], count); });
  machine.gregs[REG_RIP] = reinterpret_cast<greg_t>(code + (is_evex ? 6 : 5));
}

}  // namespace

EmulatedVnni::EmulatedVnni() {
  for (const Component component : {avx, zmm_upper, zmm_high}) {
    unsigned unused = 0;
    __get_cpuid_count(0xD, component, &unused, &component_starts[component], &unused, &unused);
  }
  struct sigaction action {};
  action.sa_sigaction = emulate;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGILL, &action, nullptr);
}

EmulatedVnni::~EmulatedVnni() { std::signal(SIGILL, SIG_DFL); }

// An emulated CPU and a sanitizer have signals of their own.
bool EmulatedVnni::is_available() { return can_fork_among_threads(); }

}  // namespace oarlock::test

#else

namespace oarlock::test {
EmulatedVnni::EmulatedVnni() = default;
EmulatedVnni::~EmulatedVnni() = default;
bool EmulatedVnni::is_available() { return false; }
}  // namespace oarlock::test

#endif
