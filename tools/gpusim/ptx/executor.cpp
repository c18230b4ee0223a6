// Runs a launch: its blocks in ascending order, and in each the warps in turn. Every lane has its
// own program counter, and those with the lowest run first, which makes diverged lanes meet again.

#include <algorithm>
#include <chrono>
#include <numeric>

#include "ptx/warp.hpp"

namespace gpusim {
namespace {

std::array<unsigned, 3> coordinates(std::uint64_t index, Shape shape) {
  return {static_cast<unsigned>(index % shape.x), static_cast<unsigned>(index / shape.x % shape.y),
          static_cast<unsigned>(index / shape.x / shape.y)};
}

std::string point(std::uint64_t index, Shape shape) {
  const auto [x, y, z] = coordinates(index, shape);
  return text('(', x, ", ", y, ", ", z, ')');
}

unsigned first_lane(Mask mask) { return static_cast<unsigned>(std::countr_zero(mask)); }

class Executor {
 public:
  explicit Executor(const Launch& launch)
      : launch_(launch),
        code_(launch.program->code),
        warps_((launch.block.count() + warp_size - 1) / warp_size),
        local_(warps_.size() * warp_size * launch.program->local_bytes, std::byte{0xFF}) {
    const Program& program = *launch.program;
    if (!settings().report.empty()) profile_.resize(code_.size());
    block_ = {.device = launch.device,
              .shared = {},
              .parameters = launch.parameters,
              .local_bytes = program.local_bytes,
              .counts = &the<Counts>().on(launch.device).kernels[launch.name],
              .count_transactions = !settings().report.empty()};
    for (std::size_t i = 0; i < program.shared_sizes.size(); ++i) {
      block_.shared.emplace_back(shared_window + ((i + 1) << shared_shift),
                                 i == 0 ? launch.dynamic_shared : program.shared_sizes[i],
                                 Kind::shared, launch.device);
    }

    auto& registers = the<std::vector<Lanes>>();  // Kept between launches, because it can be large.
    registers.resize(std::max(registers.size(), warps_.size() * program.register_count));
    for (unsigned i = 0; i < warps_.size(); ++i) {
      Warp& warp =
          warps_[i] = {&block_, i * warp_size, &registers[std::size_t{i} * program.register_count],
                       local_.data() + i * warp_size * program.local_bytes};
      warp[always].fill(1);
      for (const auto& [bits, index] : program.constants) warp[index].fill(bits);
      for (const auto& [name, index] : program.variables)
        warp[index].fill(launch.module->address(name, launch.device));
    }
  }

  void run() {
    the<Whereabouts>().describe = [this] {
      return text("kernel ", launch_.name, " on device ", launch_.device, ", block ",
                  point(block_index_, launch_.grid), ", thread ",
                  point(block_.thread, launch_.block), ", at ", block_.instruction->opcode, " in ",
                  function_at(block_.instruction - code_.data()));
    };
    ++block_.counts->launches;
    block_.counts->blocks += launch_.grid.count();
    for (block_index_ = 0; block_index_ < launch_.grid.count(); ++block_index_) run_block();
    std::uint32_t pc = 0;
    for (const auto& [end, name] : launch_.program->functions) {
      if (profile_.empty()) break;
      FunctionCounts& counts = block_.counts->functions[demangled(name)];
      for (; pc < end; ++pc) {
        const Class type = code_[pc].type;
        if (type != Class::move && type != Class::uncounted)
          counts.instructions += profile_[pc].instructions;
        counts.global_sectors += profile_[pc].global_sectors;
      }
    }
  }

 private:
  /// A warp that has taken this many branches gives way, in case it spins on another thread.
  static constexpr int turn_length = 4096;

  [[nodiscard]] std::string function_at(std::ptrdiff_t pc) const {
    return demangled(
        launch_.program->functions.upper_bound(static_cast<std::uint32_t>(pc))->second);
  }

  void start(Warp& warp) const {
    const auto [bx, by, bz] = coordinates(block_index_, launch_.grid);
    const Shape threads = launch_.block;
    const Shape blocks = launch_.grid;
    warp.live = 0;
    warp.pc.fill(launch_.program->entry);
    for (unsigned lane = 0; lane < warp_size && warp.first_thread + lane < threads.count();
         ++lane) {
      const auto [x, y, z] = coordinates(warp.first_thread + lane, threads);
      const Mask own = 1U << lane;
      const std::array<std::uint64_t, special_names.size()> specials{x,
                                                                     y,
                                                                     z,
                                                                     threads.x,
                                                                     threads.y,
                                                                     threads.z,
                                                                     bx,
                                                                     by,
                                                                     bz,
                                                                     blocks.x,
                                                                     blocks.y,
                                                                     blocks.z,
                                                                     lane,
                                                                     warp.first_thread / warp_size,
                                                                     own,
                                                                     own - 1,
                                                                     own | (own - 1),
                                                                     ~(own | (own - 1)),
                                                                     ~(own - 1),
                                                                     launch_.dynamic_shared};
      for (Register i = 0; i < specials.size(); ++i) warp[first_special + i][lane] = specials[i];
      warp.live |= own;
    }
  }

  void run_block() {
    the<RaceDetector>().begin_block();
    for (Region& region : block_.shared) region.clear();
    for (Warp& warp : warps_) start(warp);
    for (unsigned turn = 0;
         std::ranges::any_of(warps_, [](const Warp& warp) { return warp.live != 0; }); ++turn) {
      bool moved = false;
      for (Warp& warp : warps_) moved = take_turn(warp, turn) || moved;
      if (!moved) release_barrier();
    }
  }

  static Mask lanes_at(const Warp& warp, Mask among, std::uint32_t pc) {
    Mask mask = 0;
    for (unsigned lane = 0; lane < warp_size; ++lane) mask |= Mask{warp.pc[lane] == pc} << lane;
    return mask & among;
  }

  static void move(Warp& warp, Mask mask, std::uint32_t pc) {
    for (unsigned lane = 0; lane < warp_size; ++lane)
      warp.pc[lane] = (mask >> lane & 1U) != 0 ? pc : warp.pc[lane];
  }

  static std::uint32_t lowest_pc(const Warp& warp, Mask among) {
    std::uint32_t lowest = ~0U;
    for (unsigned lane = 0; lane < warp_size; ++lane)
      lowest = std::min(lowest, (among >> lane & 1U) != 0 ? warp.pc[lane] : ~0U);
    return lowest;
  }

  /// False if the warp could do nothing.
  bool take_turn(Warp& warp, unsigned turn) {
    bool moved = false;
    // After a turn that ran out, other lanes go first: the lowest may be spinning on them.
    Mask preferred = std::exchange(ran_out_.at(warp.first_thread / warp_size), false)
                         ? ~0U << turn % warp_size
                         : 0;
    for (int branches = 0; branches < turn_length; ++branches) {
      const Mask runnable = warp.live & ~warp.parked & ~warp.at_barrier;
      if (runnable == 0 && !release_parked(warp)) return moved;
      if (runnable == 0) continue;
      const std::uint32_t pc = (runnable & preferred) != 0
                                   ? warp.pc[first_lane(runnable & preferred)]
                                   : lowest_pc(warp, runnable);
      const Mask mask = lanes_at(warp, runnable, pc);
      run_straight(warp, mask, pc, lowest_pc(warp, runnable & ~mask));
      preferred = 0;
      moved = true;
    }
    return ran_out_.at(warp.first_thread / warp_size) = true;
  }

  /// Runs the lanes of `mask` until they branch, wait, or reach other lanes at `until`.
  void run_straight(Warp& warp, Mask mask, std::uint32_t pc, std::uint32_t until) {
    for (; pc != until; ++pc) {
      const Instruction& instruction = code_[pc];
      const Mask active = guarded(warp, instruction, mask);
      ++block_.counts->warp_instructions[static_cast<std::size_t>(instruction.type)];
      if (instruction.type != Class::uncounted)
        block_.counts->active_lanes += static_cast<unsigned>(std::popcount(active));
      if (!profile_.empty()) ++profile_[pc].instructions;
      if (active == 0) continue;
      if (instruction.flow == Flow::next) {
        const std::uint64_t sectors = block_.counts->global_sectors;
        apply(warp, instruction, active);
        if (!profile_.empty())
          profile_[pc].global_sectors += block_.counts->global_sectors - sectors;
        continue;
      }
      move(warp, mask, pc + 1);
      return redirect(warp, instruction, active, pc);
    }
    move(warp, mask, pc);
  }

  static Mask guarded(const Warp& warp, const Instruction& instruction, Mask mask) {
    if (instruction.guard == always) return mask;
    Mask set = 0;
    for (unsigned lane = 0; lane < warp_size; ++lane)
      set |= static_cast<Mask>(warp[instruction.guard][lane] & 1U) << lane;
    return mask & (instruction.guard_value ? set : ~set);
  }

  void apply(Warp& warp, const Instruction& instruction, Mask active) {
    block_.instruction = &instruction;
    block_.thread = warp.first_thread + first_lane(active);
    if (instruction.rounding != FE_TONEAREST) std::fesetround(instruction.rounding);
    instruction.run(warp, instruction, active);
    if (instruction.rounding != FE_TONEAREST) std::fesetround(FE_TONEAREST);
  }

  void redirect(Warp& warp, const Instruction& instruction, Mask active, std::uint32_t pc) {
    if (instruction.flow == Flow::branch)
      return move(warp, active, static_cast<std::uint32_t>(instruction.offset));
    if (instruction.flow == Flow::indirect_branch) {
      return for_lanes(active, [&](unsigned lane) {
        warp.pc[lane] = static_cast<std::uint32_t>(warp[instruction.registers[0]][lane]);
      });
    }
    move(warp, active, pc);
    if (instruction.flow == Flow::exit) {
      warp.live &= ~active;
    } else if (instruction.flow == Flow::barrier) {
      warp.at_barrier |= active;
    } else {
      warp.parked |= active;
      release_parked(warp);
    }
  }

  /// Runs each warp instruction whose lanes have all arrived.
  bool release_parked(Warp& warp) {
    const Mask before = warp.parked;
    for (Mask left = warp.parked; left != 0;) {
      const std::uint32_t pc = warp.pc[first_lane(left)];
      const Instruction& instruction = code_[pc];
      // From sm_70 on, lanes may meet at different instructions of the same kind.
      Mask present = lanes_at(warp, left, pc);
      for_lanes(instruction.type == Class::tensor ? 0 : left & ~present, [&](unsigned lane) {
        present |= Mask{code_[warp.pc[lane]].opcode == instruction.opcode} << lane;
      });
      left &= ~present;

      Mask ready = 0;
      for_lanes(present, [&](unsigned lane) {
        const auto members = static_cast<Mask>(warp[code_[warp.pc[lane]].registers.back()][lane]);
        if ((members >> lane & 1U) == 0)
          stop_at(warp, lane, "divergent warp instruction", "a lane is not in its own mask");
        ready |= Mask{(members & warp.live & ~present) == 0} << lane;
      });
      if (lanes_at(warp, ready, pc) != ready) {
        apply_across(warp, instruction, ready);
      } else if (ready != 0) {
        apply(warp, instruction, ready);
      }
      for_lanes(ready, [&](unsigned lane) { ++warp.pc[lane]; });
      warp.parked &= ~ready;
    }
    return warp.parked != before;
  }

  /// Runs lanes that wait at different instructions as one, through the spare registers.
  void apply_across(Warp& warp, const Instruction& one, Mask lanes) {
    Instruction joint = one;
    std::iota(joint.registers.begin(), joint.registers.end(), first_spare);
    const std::size_t results =
        one.opcode.starts_with("shfl") ? 2 : std::min<std::size_t>(1, one.registers.size() - 1);
    const auto own = [&](unsigned lane, std::size_t i) -> auto& {
      return warp[code_[warp.pc[lane]].registers[i]][lane];
    };
    for (std::size_t i = results; i < joint.registers.size(); ++i) {
      for_lanes(lanes, [&](unsigned lane) { warp[joint.registers[i]][lane] = own(lane, i); });
    }
    apply(warp, joint, lanes);
    block_.instruction = &one;
    for (std::size_t i = 0; i < results; ++i) {
      for_lanes(lanes, [&](unsigned lane) { own(lane, i) = warp[joint.registers[i]][lane]; });
    }
  }

  [[noreturn]] void stop_at(const Warp& warp, unsigned lane, const char* kind, const char* cause) {
    block_.thread = warp.first_thread + lane;
    block_.instruction = &code_[warp.pc[lane]];
    fault(kind, cause);
  }

  /// Nothing can run, so every live thread must be at one and the same barrier.
  void release_barrier() {
    const Instruction* barrier = nullptr;
    std::uint64_t threads = 0;
    std::uint64_t votes = 0;
    for (const Warp& warp : warps_) {
      if (warp.parked != 0)
        stop_at(warp, first_lane(warp.parked), "deadlock",
                "a warp instruction waits for lanes that never come");
      for_lanes(warp.at_barrier, [&](unsigned lane) {
        const Instruction& own = code_[warp.pc[lane]];
        // Only the `barrier` spelling lets threads meet from different places.
        if (barrier != nullptr && barrier != &own && own.opcode.starts_with("bar."))
          stop_at(warp, lane, "divergent barrier", "threads of a block wait at different barriers");
        barrier = &own;
        ++threads;
        votes += warp[own.registers[2]][lane] & 1U;
      });
    }
    const std::array<std::uint64_t, 4> results{0, votes, votes == threads ? 1U : 0U,
                                               votes > 0 ? 1U : 0U};
    for (Warp& warp : warps_) {
      for_lanes(std::exchange(warp.at_barrier, 0), [&](unsigned lane) {
        const Instruction& own = code_[warp.pc[lane]++];
        warp[own.registers[0]][lane] = results.at(static_cast<std::size_t>(own.mode));
      });
    }
    if (barrier != nullptr) ++block_.counts->barriers;
    the<RaceDetector>().barrier();
  }

  const Launch& launch_;
  const std::vector<Instruction>& code_;
  Block block_;
  std::vector<Warp> warps_;
  std::array<bool, 1024 / warp_size> ran_out_{};
  std::vector<std::byte> local_;
  std::uint64_t block_index_ = 0;
  std::vector<FunctionCounts> profile_;  // By instruction.
};

}  // namespace

void execute(const Launch& launch) {
  const auto start = std::chrono::steady_clock::now();
  // The host's rounding mode and its treatment of subnormals are not the device's.
  std::fenv_t host{};
  std::fegetenv(&host);
  std::fesetenv(FE_DFL_ENV);
  Executor(launch).run();
  std::fesetenv(&host);
  the<Counts>().interpreter_seconds +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace gpusim
