// Matrix products on packed weights, from one token to thousands.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "runtime/backend.h"
#include "runtime/cpu/bf16_products.h"
#include "runtime/cpu/thread_pool.h"

namespace chorus::cpu {

// The instructions that multiply integers. All give the same bits.
enum class IntegerProducts : uint8_t { kPlain, kByVnni, kByAmx };

// Where a product lays out its inputs. Only the pages that it touches take memory.
struct LinearScratch {
  static absl::StatusOr<LinearScratch> For(const WorkLimits& limits, int threads);

  // Which block of tokens a thread's share of `inputs` holds.
  struct alignas(64) Gathered {
    int64_t block = -1;
  };

  Buffer inputs;
  std::vector<Gathered> gathered;
  int64_t earlier_blocks = 0;  // blocks are numbered on from product to product
  Bf16Products bf16_products = Bf16Products::kOff;
  IntegerProducts integer_products = IntegerProducts::kPlain;
};

// The fastest way that gives the right bits in a trial. Call it after UseInstructionSet, with the
// same name: only "auto" takes AMX.
Bf16Products ChooseBf16Products(std::string_view instruction_set);

// Than products in fp32.
bool IsFaster(Bf16Products products);

// All three give a row the same bits. A weight has at least one column.
void Linear(const LinearOp& op, LinearScratch& scratch, ThreadPool& pool);
void HeadLinear(const HeadLinearOp& op, LinearScratch& scratch, ThreadPool& pool);
void ExpertLinear(const ExpertLinearOp& op, LinearScratch& scratch, ThreadPool& pool);

}  // namespace chorus::cpu
