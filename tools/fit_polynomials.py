"""Prints the coefficients in src/kernels/math.hpp, highest power first. Needs mpmath."""

from collections.abc import Callable

import mpmath as mp

Function = Callable[[mp.mpf], mp.mpf]
TAIL_CENTRE = 3


def exp_remainder(r: mp.mpf) -> mp.mpf:
    return (mp.expm1(r) - r) / r**2 if abs(r) > 1e-20 else mp.mpf(0.5)


def erf_remainder(square: mp.mpf) -> mp.mpf:
    return mp.erf(mp.sqrt(square)) / mp.sqrt(square) - 1


def scaled_tail(u: mp.mpf) -> mp.mpf:
    a = TAIL_CENTRE * (1 + u) / (1 - u)
    return mp.ncdf(-a) * mp.exp(a * a / 2) * (a + TAIL_CENTRE)


def show(name: str, function: Function, low: float, high: float, terms: int, digits: int) -> None:
    coefficients, error = mp.chebyfit(function, [low, high], terms, error=True)
    print(f"// error {mp.nstr(error, 2)}")
    print(f"{name}{{{', '.join(mp.nstr(value, digits) for value in coefficients)}}};")


def main() -> None:
    mp.mp.dps = 60
    for digits, exp_terms, erf_terms, tail_terms, tail_end in (9, 5, 7, 10, 13), (17, 11, 12, 23, 37.5):
        show("exp_remainder", exp_remainder, -0.3467, 0.3467, exp_terms, digits)
        show("erf_remainder", erf_remainder, 1e-30, 1, erf_terms, digits)
        last = (tail_end - TAIL_CENTRE) / (tail_end + TAIL_CENTRE)
        show("scaled_tail", scaled_tail, -1, last, tail_terms, digits)


if __name__ == "__main__":
    main()
