// The rule for high ranks, whose cost does not multiply with each direction.
//
// A sphere holds the 2d points on the axes and a fraction of the cube's corners, weighted so that
// it integrates every polynomial of degree 5 over its surface. Radii and their weights are those
// of a Gauss-Laguerre rule. Each sphere is turned at random, so what is left of the error in angle
// has mean zero, is independent between subjects, and shows in the spread of a radius's spheres.
// The generator is seeded by the subject's own data, so the result is the same on every run.
//
// A line is 64 corners on which each coordinate is a Walsh function, so one Walsh-Hadamard
// transform gives a function's sums against every monomial.
#pragma once

#include <bitset>
#include <random>
#include <tuple>

#include "line.h"
#include "sums.h"

namespace jointsurv::JOINTSURV_ISA {

class Spheres {
 public:
  // Turning a Hessian's sums costs more than a sphere. So for one, a few spheres in a row share a
  // rotation, and differ only in their fraction of the cube.
  Spheres(const Settings& settings, int rank, bool for_hessian)
      : rule_(settings.spheres),
        most_error_(kErrorShare * std::sqrt(settings.tolerance)),
        max_nodes_(settings.max_nodes),
        rank_(rank),
        n_groups_((rank + kGroup - 1) / kGroup),
        sharing_(for_hessian ? 3 : 1) {
    for (std::uint32_t corner = 0; corner < rule_.n_corners; ++corner) {
      Signs signs = 0;
      for (int j = 0; j < rank; ++j) {
        signs |= static_cast<Signs>(std::bitset<32>(corner & rule_.generators[j]).count() % 2) << j;
      }
      corners_.push_back(signs);
    }
    for (int k = 0; k < rule_.count; ++k) size_ += rule_.copies[k] * (rule_.n_corners + 2.0 * rank);
  }

  // As Grid::sweep. It turns the mode's coordinates, and the sums with them. A lane whose standard
  // error is too large is given the whole rule again, as far as max_nodes allows.
  template <class Visitor>
  void sweep(const Batch& batch, Mode& mode, Line& line, const std::vector<Sums*>& all,
             Visitor&& visit) {
    for (int l = 0; l < kLanes; ++l) generators_[l].seed(batch.fingerprint(l));
    for (Sums* sums : all) sums->partial.clear();
    line.start(batch, mode, kLength);
    fractions_ = std::mt19937();
    walked_ = 0;
    mass_ = variance_ = rounds = 0.0;
    open_ = Mask(true);
    double round = 1;
    do {
      add_round(batch, mode, line, all, visit);
      rounds = select(open_, Vec(round), rounds);
      error = sqrt(variance_) / mass_;
      open_ = open_ && error > most_error_;
    } while (any(open_) && ++round * size_ <= max_nodes_);
    nodes = select(open_, -rounds, rounds) * size_;
  }

  // As Grid::add.
  void add(Sums& sums, int first, int count, const Vec* weights, const Vec* scales,
           const Vec* values) {
    if (on_axes_) return add_axes(sums, first, count, weights, scales, values);
    transforms_.shape(kLength, count);
    for (int f = 0; f < count; ++f) {
      Vec terms[kLength];
      const Vec scale = scales[f];
      for (int i = 0; i < kLength; ++i) terms[i] = scale * weights[i] * values[f * kLength + i];
      walsh(terms, transforms_[0] + f, count);
    }
    const std::vector<Wave>& waves = waves_of(sums);
    for (std::size_t m = 0; m < waves.size(); ++m) {
      add_scaled(sums.total[m] + first, Vec(waves[m].size), transforms_[waves[m].number], count);
    }
  }

  Vec rounds = 0.0;  // How many times the sums hold the integral.
  Vec nodes = 0.0;   // Negative where the error is still too large.
  Vec error = 0.0;   // The standard error of the integral's logarithm.

 private:
  using Signs = std::uint32_t;  // Bit j is set where y_j is negative.
  // On the line, a monomial is `size` times the Walsh function of this number.
  struct Wave {
    double size;
    int number;
  };
  // The standard error allowed, as a share of the root of the tolerance. Its square, which is the
  // logarithm's bias, is then within the tolerance itself.
  static constexpr double kErrorShare = 0.6;
  static constexpr int kLength = SphereRule::kFewestCorners;
  // Coordinates are tabulated so many at a time.
  static constexpr int kGroup = 5, kPatterns = 1 << kGroup;
  static constexpr int kMostGroups = (kMaxRank + kGroup - 1) / kGroup;

  // Transforms `terms`, which it destroys, into every stride-th element of `target`.
  static void walsh(Vec* terms, Vec* target, Index stride) {
    const auto eight = [](const Vec* from, Index from_stride, Vec* to, Index to_stride) {
      Vec x[8];
      for (int i = 0; i < 8; ++i) x[i] = from[i * from_stride];
      for (int half : {1, 2, 4}) {
        for (int i = 0; i < 8; ++i) {
          if (i & half) continue;
          const Vec low = x[i], high = x[i + half];
          x[i] = low + high;
          x[i + half] = low - high;
        }
      }
      for (int i = 0; i < 8; ++i) to[i * to_stride] = x[i];
    };
    static_assert(kLength == 8 * 8);
    for (int i = 0; i < 8; ++i) eight(terms + 8 * i, 1, terms + 8 * i, 1);
    for (int i = 0; i < 8; ++i) eight(terms + i, 8, target + i * stride, 8 * stride);
  }

  const std::vector<Wave>& waves_of(const Sums& sums) {
    std::vector<Wave>& waves = waves_[sums.degree];
    if (!waves.empty()) return waves;
    waves.push_back({1.0, 0});
    for (std::size_t m = 1; m < sums.steps.size(); ++m) {
      const Sums::Step step = sums.steps[m];
      Wave wave = waves[step.rest];
      for (int p = 0; p < step.power; ++p) {
        wave.size *= coordinates_[step.axis].size;
        wave.number ^= coordinates_[step.axis].number;
      }
      waves.push_back(wave);
    }
    return waves;
  }

  void add_axes(Sums& sums, int first, int count, const Vec* weights, const Vec* scales,
                const Vec* values) const {
    for (int j = 0; j < rank_; ++j) {
      Monomial monomial{};
      Vec up = weights[2 * j], down = weights[2 * j + 1];
      for (int p = 0; p <= sums.degree; ++p) {
        Vec* target = sums.total[sums.place(monomial)] + first;
        const Vec* pair = values + 2 * j;
        for (int f = 0; f < count; ++f, pair += 2 * rank_) {
          target[f] = fma(scales[f], fma(up, pair[0], down * pair[1]), target[f]);
        }
        up *= radius_;
        down *= -radius_;
        monomial[p % kMaxDegree] = j + 1;
      }
    }
  }

  // Gram-Schmidt on nearly normal numbers gives a nearly uniform rotation.
  void turn(Mode& mode, const std::vector<Sums*>& all) {
    const int d = rank_;
    rotation_.shape(d, d);
    for (int l = 0; l < kLanes; ++l) {
      for (int k = 0; k < d * d; ++k) {
        double sum = -2 * 65535.0;
        for (auto bits = generators_[l](); bits; bits >>= 16) sum += bits & 65535;
        set_lane(rotation_[0][k], l, sum);
      }
    }
    for (int j = 0; j < d; ++j) orthonormalise(rotation_, j, d);
    mode.turn(rotation_);
    for (Sums* sums : all) {
      if (walked_ > 0) sums->turn(rotation_, d);
    }
    mode.prior_curvature(quadratic_);
  }

  template <class Visitor>
  void add_round(const Batch& batch, Mode& mode, Line& line, const std::vector<Sums*>& all,
                 Visitor&& visit) {
    Vec variance(0.0);
    double n_spheres = 0, n_measured = 0;
    for (int k = 0; k < rule_.count; ++k) {
      const double copies = static_cast<double>(rule_.copies[k]);
      Vec sum(0.0), squares(0.0);
      for (Index copy = 0; copy < rule_.copies[k]; ++copy, ++walked_) {
        if (walked_ % sharing_ == 0) turn(mode, all);
        Vec mass(0.0);
        walk(batch, mode, line, rule_.radii[k], rule_.weights[k] / copies, [&] {
          mass += dot(line.mass(), line.ones(), line.length);
          visit();
        });
        sum += mass;
        squares = fma(mass, mass, squares);
      }
      mass_ += sum;
      n_spheres += copies;
      if (copies < 2) continue;
      variance += at_least(copies * squares - sum * sum, Vec(0.0)) / (copies - 1);
      n_measured += copies;
    }
    // A sphere that is alone at its radius is taken to vary as much as the others.
    variance_ += variance * (n_spheres / n_measured);
  }

  template <class Visitor>
  void walk(const Batch& batch, const Mode& mode, Line& line, double radius, double weight,
            Visitor&& visit) {
    const int d = rank_;
    const Signs flips = static_cast<Signs>(fractions_());
    const double side = radius / std::sqrt(d);
    const auto weigh = [&](int length, double share) {
      line.weigh(batch, mode,
                 {length, line.centre(), table_[0], mode.row_total,
                  select(open_, Vec(weight * share), Vec(0.0)), fall_, line.ones()});
      visit();
    };
    radius_ = radius;
    table_.shape(batch.n_rows, kLength);
    on_axes_ = true;
    lay_axes(batch, mode, line);
    weigh(2 * d, 1.0 / (d * (d + 2)));
    on_axes_ = false;
    tabulate_groups(batch, mode, line, side);
    for (std::size_t first = 0; first < corners_.size(); first += kLength) {
      lay_corners(batch, mode, line, side, &corners_[first], flips);
      weigh(kLength, d / (d + 2.0) / static_cast<double>(corners_.size()));
    }
  }

  void lay_axes(const Batch& batch, const Mode& mode, const Line& line) {
    for (int j = 0; j < rank_; ++j) {
      const Vec even = 0.5 * radius_ * radius_ * quadratic_[j][j], odd = radius_ * mode.pull[j];
      fall_[2 * j] = even + odd;
      fall_[2 * j + 1] = even - odd;
    }
    batch.for_channels([&](const Channel& channel, RowRange range) {
      const bool multiplies = line.multiplies(channel);
      for (Index r = range.begin; r < range.end; ++r) {
        Vec* pair = table_[0] + r * 2 * rank_;
        for (int j = 0; j < rank_; ++j, pair += 2) {
          std::tie(pair[0], pair[1]) = opposites(multiplies, radius_ * mode.rows[r][j + 1], 500);
        }
      }
    });
  }

  // What each pattern of signs in each group of coordinates does to each row.
  void tabulate_groups(const Batch& batch, const Mode& mode, const Line& line, double side) {
    groups_.shape(batch.n_rows, n_groups_ * kPatterns);
    batch.for_channels([&](const Channel& channel, RowRange range) {
      const bool multiplies = line.multiplies(channel);
      for (int r = range.begin; r < range.end; ++r) {
        for (int j = 0; j < rank_; ++j) {
          Vec* group = groups_[r] + j / kGroup * kPatterns;
          const int filled = 1 << j % kGroup;
          if (filled == 1) group[0] = multiplies ? 1.0 : 0.0;
          const auto [up, down] = opposites(multiplies, side * mode.rows[r][j + 1], 500.0 / rank_);
          for (int k = 0; k < filled; ++k) {
            group[filled + k] = multiplies ? group[k] * down : group[k] + down;
            group[k] = multiplies ? group[k] * up : group[k] + up;
          }
        }
      }
    });
  }

  void lay_corners(const Batch& batch, const Mode& mode, const Line& line, double side,
                   const Signs* corners, Signs flips) {
    const int d = rank_;
    flips &= (Signs{1} << d) - 1;
    for (auto& waves : waves_) waves.clear();
    Vec terms[kLength];
    std::fill_n(terms, kLength, Vec(0.0));
    for (int j = 0; j < d; ++j) {
      const Wave y = coordinates_[j] = {(corners[0] ^ flips) >> j & 1 ? -side : side,
                                        static_cast<int>(rule_.generators[j] % kLength)};
      terms[y.number] += y.size * mode.pull[j];
      terms[0] += 0.5 * side * side * quadratic_[j][j];
      for (int k = 0; k < j; ++k) {
        const Wave other = coordinates_[k];
        terms[y.number ^ other.number] += y.size * other.size * quadratic_[j][k];
      }
    }
    walsh(terms, fall_, 1);

    int patterns[kLength][kMostGroups];
    for (int i = 0; i < kLength; ++i) {
      for (int g = 0; g < n_groups_; ++g) {
        patterns[i][g] = g * kPatterns + ((corners[i] ^ flips) >> g * kGroup) % kPatterns;
      }
    }
    batch.for_channels([&](const Channel& channel, RowRange range) {
      const auto lay = [&](auto combine) {
        with_constant<kMostGroups>(n_groups_, [&](auto n_groups) {
          for (int r = range.begin; r < range.end; ++r) {
            const Vec* group = groups_[r];
            Vec* table = table_[r];
            for (int i = 0; i < kLength; ++i) {
              Vec value = group[patterns[i][0]];
              for (int g = 1; g < n_groups; ++g) value = combine(value, group[patterns[i][g]]);
              table[i] = value;
            }
          }
        });
      };
      line.multiplies(channel) ? lay(std::multiplies<Vec>()) : lay(std::plus<Vec>());
    });
  }

  const SphereRule& rule_;
  const double most_error_, max_nodes_;
  const int rank_, n_groups_, sharing_;
  std::vector<Signs> corners_;
  std::mt19937_64 generators_[kLanes];
  std::mt19937 fractions_;  // Chooses each sphere's fraction of the cube.
  double size_ = 0;         // The nodes in a round.
  Index walked_ = 0;
  Mask open_ = Mask(true);  // The lanes that this round is for.
  Vec mass_ = 0.0, variance_ = 0.0;
  bool on_axes_ = false;  // Whether the line is the points on the axes.
  double radius_ = 0;
  Wave coordinates_[kMaxRank] = {};
  std::vector<Wave> waves_[kMaxDegree + 1];  // By degree: this line's monomials, once asked for.
  Vec fall_[kLength];
  Matrix rotation_, quadratic_, groups_, table_, transforms_;
};

}  // namespace jointsurv::JOINTSURV_ISA
