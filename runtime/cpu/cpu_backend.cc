#include "runtime/cpu/cpu_backend.h"

#include <algorithm>
#include <cmath>
#include <system_error>
#include <vector>

#include "runtime/cpu/amx.h"
#include "runtime/cpu/attention.h"
#include "runtime/cpu/gated_norm.h"
#include "runtime/cpu/hyper_connections.h"
#include "runtime/cpu/instruction_set.h"
#include "runtime/cpu/kv_layout.h"
#include "runtime/cpu/linear.h"
#include "runtime/cpu/memory.h"
#include "runtime/cpu/packed_matrix.h"
#include "runtime/cpu/quantized_panel.h"
#include "runtime/cpu/recurrence.h"
#include "runtime/cpu/routing.h"
#include "runtime/cpu/rowwise.h"
#include "runtime/cpu/sampler.h"
#include "runtime/cpu/sparse.h"
#include "util/status.h"

namespace chorus::cpu {
namespace {

// A second plan in flight would overlap nothing here, and wastes a token at each stop.
constexpr BackendDefaults kDefaults = {
    .max_batch_size = 128,
    .max_batch_tokens = 576,
    .block_size = 16,
    .plans_in_flight = 1,
    .logits_rows = 64,
    .dedicated_memory = false,
    .full_step_tokens = 48,
    .drafts = {
        .step_tokens = 8, .least_chance = 0.25F, .overhead = 0.1F, .forced_step_tokens = 48}};

std::string_view Suffix(Bf16Products products) {
  switch (products) {
    case Bf16Products::kByFma:
      return ", bf16 products by FMA";
    case Bf16Products::kByDotOfPairs:
      return ", bf16 products by AVX512-BF16";
    case Bf16Products::kByAmx:
      return ", bf16 products by AMX";
    case Bf16Products::kOff:
      break;
  }
  return "";
}

// As with bf16, only "auto" takes AMX.
IntegerProducts ChooseIntegerProducts(const CpuOptions& options, std::string_view chosen_set) {
  if (!options.vnni.value_or(options.instruction_set != "avx2") || !HasVnni(chosen_set))
    return IntegerProducts::kPlain;
  const bool amx = options.instruction_set == "auto" && chosen_set == "avx512" && HasAmxIntegers();
  return amx ? IntegerProducts::kByAmx : IntegerProducts::kByVnni;
}

size_t MatrixBytes(const MatrixShape& shape) {
  return shape.format.is_quantized() ? QuantizedPanels(shape).bytes() : PackedBytes(shape);
}

int64_t SparseFloats(const WorkLimits& limits) {
  return limits.sparse_attention ? kSparseScratchFloats : 0;
}

void UpdateTables(const SeatState& seats, std::span<const BlockUpdate> updates) {
  for (const BlockUpdate& update : updates)
    seats.block_tables[int64_t{update.seat} * seats.blocks_per_seat + update.index] = update.block;
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(CpuOptions options, Bf16Products products, IntegerProducts integers)
      : options_(std::move(options)),
        products_(products),
        integers_(integers),
        pool_(options_.threads) {}

  std::string Describe() const override {
    return absl::StrCat("cpu (", options_.instruction_set, Suffix(products_), ", ", pool_.size(),
                        pool_.size() == 1 ? " thread)" : " threads)");
  }

  BackendDefaults defaults() const override { return kDefaults; }
  DType activation_dtype() const override { return DType::kF32; }
  int64_t FreeBytes() const override {
    return std::min(AvailableMemoryBytes() / options_.ranks_on_node, AvailableAddressSpace());
  }

  absl::StatusOr<Buffer> Allocate(size_t bytes) override { return MapPages(bytes); }
  absl::StatusOr<Buffer> AllocateOnHost(size_t bytes) override { return MapPages(bytes); }

  absl::StatusOr<Matrix> AllocateMatrix(const MatrixShape& shape) override {
    ASSIGN_OR_RETURN(Buffer memory, weights_.Allocate(MatrixBytes(shape)));
    return Matrix{shape, std::move(memory)};
  }

  void WriteMatrixRows(const Tensor& rows, int64_t first_row, Matrix& matrix) override {
    PackRows(rows, first_row, matrix, products_, pool_);
  }

  void WriteQuantizedRows(const QuantizedRows& rows, int64_t first_row, Matrix& matrix) override {
    PackQuantizedRows(rows, first_row, matrix, pool_);
  }

  bool QuantizesInputs(const WeightFormat& format) const override {
    return HasIntegerProducts(format);
  }

  size_t KvCacheBytes(const KvCacheView& layer, int64_t slots) const override {
    return KvBytes(layer, slots);
  }

  absl::Status Reserve(const WorkLimits& limits) override {
    if (limits.head_dim > kMaxHeadDim) {
      return Unsupported("head_dim is ", limits.head_dim, ", above the limit of ", kMaxHeadDim);
    }
    ASSIGN_OR_RETURN(linear_scratch_, LinearScratch::For(limits, pool_.size()));
    linear_scratch_.bf16_products = products_;
    linear_scratch_.integer_products = integers_;

    ASSIGN_OR_RETURN(
        attention_scratch_.rows,
        AllocateActivations(pool_.size(), TiledAttentionScratchFloats(limits.head_dim)));
    attention_scratch_.bf16_products = products_;
    attention_scratch_.run_starts.reserve(limits.tokens + 1);
    runs_.resize(limits.tokens);
    ASSIGN_OR_RETURN(sparse_scratch_, AllocateActivations(pool_.size(), SparseFloats(limits)));

    samplers_.clear();
    for (int thread = 0; thread < pool_.size(); ++thread) samplers_.emplace_back(limits.vocab_size);
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Communicator>> Connect(Communicator& hosts) override {
    return hosts.Split(0);
  }

  void Upload(std::span<const std::byte> host, std::byte* device) override {
    std::ranges::copy(host, device);
  }
  void Download(std::span<const std::byte> device, std::byte* host) override {
    std::ranges::copy(device, host);
  }
  void Copy(std::span<const std::byte> from, std::byte* to) override {
    std::ranges::copy(from, to);
  }
  void Zero(std::span<std::byte> bytes) override { std::ranges::fill(bytes, std::byte{0}); }
  Fence RecordFence() override { return 0; }
  absl::Status Wait(Fence) override { return absl::OkStatus(); }

  Batch BeginStep(const StepPlan& plan, const SeatState& seats) override {
    UpdateTables(seats, plan.block_updates);
    UpdateTables(seats.RulesAsBlocks(), plan.rule_updates);
    histories_.resize(seats.last_sampled.size());
    for (const BlockUpdate& update : plan.block_updates) {
      // Another sequence takes the seat. Rows past the seats' are those of further tables.
      if (update.index == 0 && update.seat < std::ssize(histories_)) histories_[update.seat] = {};
    }
    tokens_ = plan.tokens;
    requests_ = plan.logits;
    for (PlannedToken& token : tokens_) {
      if (token.id == kLastSampled) token.id = seats.last_sampled[token.seat];
      seats.cached_ids[token.cache_slot] = token.id;
    }
    return {seats, tokens_, requests_};
  }

  void Embed(const Batch& batch, const EmbedOp& op) override {
    WithPanelType(op.table->dtype, products_, [&]<typename T>(T) {
      ForEachToken(op.output.rows, pool_, [&](int64_t index) {
        const PlannedToken& token = batch.tokens[index];
        const int64_t row = (op.by_position ? token.position : token.id) - op.first_row;
        float* output = op.output.row(index);
        if (!op.accumulate) std::fill_n(output, op.output.columns, 0.0F);
        if (row < 0 || row >= op.table->rows) return;
        if (op.table->format.is_quantized())
          return AddQuantizedRow(*op.table, row, op.scale, std::span(output, op.output.columns));
        T* values = PackedRow<T>(*op.table, row);
        for (int64_t i = 0; i < op.output.columns; ++i) {
          output[i] += op.scale * Widen(ValueOfRow(values, i));
        }
      });
    });
  }

  void Linear(const LinearOp& op) override { cpu::Linear(op, linear_scratch_, pool_); }
  void HeadLinear(const HeadLinearOp& op) override { cpu::HeadLinear(op, linear_scratch_, pool_); }
  void ChooseRoutes(const RouteOp& op) override { cpu::ChooseRoutes(op, pool_); }
  void SortRoutes(const SortRoutesOp& op) override { cpu::SortRoutes(op); }
  void ExpertLinear(const ExpertLinearOp& op) override {
    cpu::ExpertLinear(op, linear_scratch_, pool_);
  }
  void CombineExperts(const CombineExpertsOp& op) override { cpu::CombineExperts(op, pool_); }
  void AddNorm(const AddNormOp& op) override { cpu::AddNorm(op, pool_); }

  void RopeTable(const Batch& batch, const RopeTableOp& op) override {
    const int64_t half = op.frequencies.columns;
    ForEachToken(op.output.rows, pool_, [&](int64_t token) {
      const float* frequencies = op.frequencies.row(FrequencyRow(
          batch.tokens[token], op.usual_length, static_cast<int32_t>(op.frequencies.rows)));
      for (int64_t i = 0; i < half; ++i) {
        // The angle is rounded to fp32 as in transformers. Rounding its sine from fp64 hides the
        // last-bit differences between maths libraries.
        const double angle = static_cast<float>(batch.tokens[token].position) * frequencies[i];
        op.output.row(token)[i] = static_cast<float>(std::cos(angle)) * op.scale;
        op.output.row(token)[half + i] = static_cast<float>(std::sin(angle)) * op.scale;
      }
    });
  }

  void Attention(const Batch& step, const AttentionOp& op) override {
    const Batch batch = step.For(op.cache);
    PrepareAttention(batch, op, pool_);
    if (options_.plain_attention) {
      PlainAttention(batch, op, pool_);
    } else {
      TiledAttention(batch, op, attention_scratch_, pool_);
    }
  }

  void CopyHeads(const CopyHeadsOp& op) override {
    ForEachToken(op.to.rows, pool_, [&](int64_t token) {
      for (int64_t head = 0; head < op.heads; ++head) {
        std::copy_n(op.from.row(token) + head * op.from_step, op.size,
                    op.to.row(token) + head * op.to_step);
      }
    });
  }

  void GatedNorm(const GatedNormOp& op) override { cpu::GatedNorm(op, pool_); }
  void Rescale(const RescaleOp& op) override { cpu::Rescale(op, pool_); }

  void Recur(const Batch& batch, const RecurrenceOp& op) override {
    PrepareRecurrence(batch, op, pool_);
    ScanRecurrence(batch, op, runs_, pool_);
  }

  void Rotate(const RotateOp& op) override { cpu::Rotate(op, pool_); }
  void StoreEntries(const Batch& batch, const StoreEntriesOp& op) override {
    cpu::StoreEntries(batch, op, pool_);
  }
  void Compress(const Batch& batch, const CompressOp& op) override {
    cpu::Compress(batch, op, pool_);
  }
  void ChooseEntries(const Batch& batch, const ChooseEntriesOp& op) override {
    cpu::ChooseEntries(batch, op, sparse_scratch_, pool_);
  }
  void SparseAttention(const Batch& batch, const SparseAttentionOp& op) override {
    cpu::SparseAttention(batch, op, sparse_scratch_, pool_);
  }
  void ReadStreams(const ReadStreamsOp& op) override { cpu::ReadStreams(op, pool_); }
  void WriteStreams(const WriteStreamsOp& op) override { cpu::WriteStreams(op, pool_); }

  void SumRows(const SumRowsOp& op) override {
    ForEachToken(op.output.rows, pool_, [&](int64_t index) {
      const size_t length = op.rows.size() / op.output.rows;
      const std::span<float> sums(op.output.row(index), op.output.columns);
      std::ranges::fill(sums, 0);
      for (const int32_t row : op.rows.subspan(index * length, length)) {
        if (row == kNoRow) break;
        const float* values = op.input.row(row);
        for (size_t i = 0; i < sums.size(); ++i) sums[i] += values[i];
      }
    });
  }

  void JoinShares(const JoinSharesOp& op) override {
    ForEachToken(op.whole.rows, pool_, [&](int64_t row) {
      for (int rank = 0; rank < op.ranks; ++rank) {
        const Range columns = op.axis.ShareOf(rank, op.ranks);
        std::copy_n(op.shares.row(rank * op.whole.rows + row), columns.size(),
                    op.whole.row(row) + columns.begin);
      }
    });
  }

  void GatherRows(const Tensor& from, std::span<const LogitsRequest> requests,
                  const Tensor& to) override {
    for (size_t i = 0; i < requests.size(); ++i) {
      std::copy_n(from.row(requests[i].token_index), from.columns, to.row(i));
    }
  }

  void Sample(const Batch& batch, const SampleOp& op) override {
    for (const LogitsRequest& request : op.requests) {
      const bool is_processed =
          request.target == kSample || request.logprobs_mode == LogprobsMode::kProcessed;
      if (!is_processed || !request.sampling.reads_history()) continue;
      int32_t first = request.token_index;
      while (first > 0 && Continues(batch.tokens[first - 1], batch.tokens[first])) --first;
      histories_[batch.tokens[first].seat].CatchUp(batch, batch.tokens[first], request);
    }
    pool_.Run(op.logits.rows, [&](int64_t row, int thread) {
      const LogitsRequest& request = op.requests[row];
      const std::span<ScoredToken> result = op.results.row(row);
      const int32_t seat = batch.tokens[request.token_index].seat;
      samplers_[thread].Run(batch, request, histories_[seat],
                            std::span(op.logits.row(row), op.logits.columns), result);
      // After bad logits, a plan that is already in flight still needs a valid id.
      if (request.target == kSample && EndsRun(batch.tokens, request.token_index)) {
        batch.last_sampled[seat] = std::max(result[0].id, 0);
      }
    });
  }

 private:
  CpuOptions options_;
  Bf16Products products_;
  IntegerProducts integers_;
  ThreadPool pool_;
  WeightArena weights_{pool_};
  std::vector<PlannedToken> tokens_;
  std::vector<LogitsRequest> requests_;
  LinearScratch linear_scratch_;
  AttentionScratch attention_scratch_;
  OwnedTensor sparse_scratch_;
  std::vector<Range> runs_;         // of a step's tokens, one for each sequence
  std::vector<Sampler> samplers_;   // one for each thread
  std::vector<History> histories_;  // one for each seat
};

}  // namespace
}  // namespace chorus::cpu

namespace chorus {

Footprint CpuFootprint(int threads) {
  // The program lives in the same memory. A job on a tiny model takes about this much.
  constexpr int64_t kProgramBytes = int64_t{32} << 20;
  return {.defaults = cpu::kDefaults,
          .activation_dtype = DType::kF32,
          .opening_bytes = kProgramBytes,
          .matrix_bytes = cpu::MatrixBytes,
          .kv_cache_bytes = cpu::KvBytes,
          .reserved_bytes = [threads](const WorkLimits& limits) -> absl::StatusOr<size_t> {
            // Its pages are never touched.
            ASSIGN_OR_RETURN(const auto linear, cpu::LinearScratch::For(limits, threads));
            const int64_t floats =
                cpu::TiledAttentionScratchFloats(limits.head_dim) + cpu::SparseFloats(limits);
            return linear.inputs.size() + threads * floats * sizeof(float);
          },
          .quantizes_inputs = cpu::HasIntegerProducts};
}

bool HasFastBf16Products(std::string_view instruction_set) {
  return cpu::UseInstructionSet(instruction_set).ok() &&
         cpu::IsFaster(cpu::ChooseBf16Products(instruction_set));
}

absl::StatusOr<std::unique_ptr<Backend>> MakeCpuBackend(const CpuOptions& options) {
  CpuOptions chosen = options;
  ASSIGN_OR_RETURN(chosen.instruction_set, cpu::UseInstructionSet(options.instruction_set));
  const cpu::IntegerProducts integers = cpu::ChooseIntegerProducts(options, chosen.instruction_set);
  const cpu::Bf16Products products = options.bf16_products
                                         ? cpu::ChooseBf16Products(options.instruction_set)
                                         : cpu::Bf16Products::kOff;
  try {
    return std::make_unique<cpu::CpuBackend>(std::move(chosen), products, integers);
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "cannot start ", options.threads, " threads: ", error.what(), "; lower --threads"));
  }
}

}  // namespace chorus
