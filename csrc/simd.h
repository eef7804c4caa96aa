// Vec holds one number for each of kLanes subjects. This is the only header that knows xsimd.
// Everything that includes it is compiled once for each instruction set, in its own namespace.
#pragma once

#include <cmath>
#include <cstring>
#include <utility>

#include "problem.h"

#if !defined(JOINTSURV_SCALAR)
// gcc 12 warns of the deliberately undefined vectors in its own AVX-512 header.
#pragma GCC diagnostic push
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <xsimd/xsimd.hpp>
#pragma GCC diagnostic pop
#endif

namespace jointsurv::JOINTSURV_ISA {

#if defined(JOINTSURV_SCALAR)

using Vec = double;
using Mask = bool;
constexpr int kLanes = 1;
using std::abs, std::erfc, std::log, std::log1p, std::sqrt;
inline Vec select(Mask mask, Vec a, Vec b) { return mask ? a : b; }
inline bool any(Mask mask) { return mask; }
inline Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
inline double sum_lanes(Vec x) { return x; }
inline std::pair<Vec, Vec> exps_in_range(Vec x) {
  const Vec up = std::exp(x);
  return {up, 1 / up};
}

#else

using Vec = xsimd::batch<double>;
using Mask = Vec::batch_bool_type;
constexpr int kLanes = Vec::size;
using xsimd::abs, xsimd::any, xsimd::erfc, xsimd::fma, xsimd::log, xsimd::log1p, xsimd::select,
    xsimd::sqrt;
inline double sum_lanes(Vec x) { return xsimd::reduce_add(x); }

// exp(x) and exp(-x), for |x| < 700. Without the special cases it is several times faster than
// xsimd's on AVX2.
inline std::pair<Vec, Vec> exps_in_range(Vec x) {
  const Vec shifter(0x1.8p52 + 1023);  // Leaves the biased exponent in the low bits.
  const Vec shifted = fma(x, Vec(1.4426950408889634), shifter);
  const Vec power = shifted - shifter;
  const Vec r = fma(power, Vec(-1.9082149292705877e-10), fma(power, Vec(-0.6931471803691238), x));
  const Vec square = r * r;
  Vec even(1.0 / 479001600), odd(1.0 / 39916800);
  for (double c : {1.0 / 3628800, 1.0 / 40320, 1.0 / 720, 1.0 / 24, 0.5, 1.0}) {
    even = fma(even, square, Vec(c));
  }
  for (double c : {1.0 / 362880, 1.0 / 5040, 1.0 / 120, 1.0 / 6, 1.0}) {
    odd = fma(odd, square, Vec(c));
  }
  const auto scale = [](Vec biased) {
    return xsimd::bitwise_cast<double>(xsimd::bitwise_cast<std::uint64_t>(biased) << 52);
  };
  return {fma(odd, r, even) * scale(shifted), fma(odd, -r, even) * scale(shifter - power)};
}

#endif

// Both pass on a NaN in their first argument.
inline Vec at_most(Vec x, Vec bound) { return select(x > bound, bound, x); }
inline Vec at_least(Vec x, Vec bound) { return select(x < bound, bound, x); }

// exp(x) and exp(-x), with x held within the bound, which must be under 700.
inline std::pair<Vec, Vec> bounded_exps(Vec x, double bound) {
  return exps_in_range(at_least(at_most(x, Vec(bound)), Vec(-bound)));
}
inline Vec bounded_exp(Vec x, double bound = 600) { return bounded_exps(x, bound).first; }

inline double lane(const Vec& vector, int index) {
  double value;
  std::memcpy(&value, reinterpret_cast<const char*>(&vector) + index * sizeof value, sizeof value);
  return value;
}

inline void set_lane(Vec& vector, int index, double value) {
  std::memcpy(reinterpret_cast<char*>(&vector) + index * sizeof value, &value, sizeof value);
}

}  // namespace jointsurv::JOINTSURV_ISA
