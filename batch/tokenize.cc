#include "batch/tokenize.h"

#include <vector>

#include "batch/side_file.h"
#include "data/input/row_reader.h"
#include "data/output/json_row.h"
#include "data/output/row_writer.h"
#include "models/locate/megatron_model.h"
#include "models/locate/model_files.h"
#include "runtime/cpu/cores.h"
#include "runtime/cpu/thread_pool.h"
#include "tasks/openai_request.h"
#include "tasks/prompts/prompt_builder.h"
#include "tasks/row_failure.h"
#include "tasks/row_packer.h"
#include "util/display.h"
#include "util/status.h"

namespace chorus {
namespace {

// Reads config.json or Megatron's settings. Both have "vocab_size", which is all that we need.
absl::StatusOr<Json> ReadSettings(const ModelFolder& folder) {
  const MegatronModel* megatron = folder.megatron.get();
  if (megatron != nullptr && megatron->config_folder.empty()) return megatron->settings.values;
  return ReadOptionalJsonObject((megatron ? megatron->config_folder : folder.path) / "config.json");
}

class TokenizeJob {
 public:
  TokenizeJob(const JobOptions& options, Console& console) : options_(options), console_(console) {}

  ExitCode Run() {
    if (Fails(OpenFiles())) return kExitUsage;
    if (Fails(LoadTokenizer())) return kExitFailed;
    const PromptBuilder prompts(options_.prompt, text_, vocab_size_, /*context=*/std::nullopt,
                                console_);
    if (Fails(prompts.CheckFlags(reader_->preview()))) return kExitUsage;
    if (Fails(WriteRows(prompts))) {
      writer_->KeepFinishedRows();
      return kExitFailed;
    }
    console_.Line(absl::StrCat("finished  ", Counted(rows_, "row"), ", ", Counted(tokens_, "token"),
                               ", ", Counted(errors_, "error")));
    return ExitCodeFor(rows_ - errors_, errors_, options_.output.max_errors);
  }

 private:
  bool Fails(const absl::Status& status) {
    if (!status.ok()) console_.Error(status.message());
    return !status.ok();
  }

  absl::Status OpenFiles() {
    RETURN_IF_ERROR(CheckModelName(options_.model));
    ASSIGN_OR_RETURN(reader_, RowReader::Open(options_.input, console_));
    RETURN_IF_ERROR(CheckOutputIsNoInput(options_.output.path, options_));
    ASSIGN_OR_RETURN(writer_, RowWriter::Open(options_.output, options_.input.path, console_));
    return absl::OkStatus();
  }

  // The model's family doesn't matter here, and a tokenizer alone will do.
  absl::Status LoadTokenizer() {
    ModelFolder folder;
    const ModelOptions& model = options_.model;
    if (!model.name.empty() || !model.megatron_path.empty() || model.tokenizer.empty()) {
      ASSIGN_OR_RETURN(folder, FindModel(model, /*with_weights=*/false, console_));
    }
    ASSIGN_OR_RETURN(text_, LoadTextTools(model, folder.path, console_));
    vocab_size_ = text_.tokenizer->vocab_size();
    if (folder.path.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Json config, ReadSettings(folder));
    const Json* size = FindMember(config, "vocab_size");
    if (size != nullptr && size->is_number_unsigned())
      vocab_size_ = std::max(vocab_size_, size->get<int>());
    return absl::OkStatus();
  }

  struct Work {
    InputRow row;
    std::string line;
    size_t tokens = 0;
    absl::Status error;
  };

  absl::StatusOr<Prompt> BuildPrompt(const InputRow& row, const PromptBuilder& prompts) const {
    if (!row.is_request || !row.error.ok()) return prompts.Build(row);
    ASSIGN_OR_RETURN(const OpenAiRequest request, ReadOpenAiBatchRow(row.columns));
    return prompts.Build(UnpackRow(PackOpenAiPrompt(request, request.prompts[0])),
                         PromptUse::kRequested, request.options);
  }

  // Runs on any thread.
  void Format(Work& work, const PromptBuilder& prompts) const {
    const InputRow row = std::move(work.row);
    const absl::StatusOr<Prompt> prompt =
        Annotate(WithinMemory([&] { return BuildPrompt(row, prompts); }), row.origin);
    work.error = prompt.status();
    if (prompt.ok()) work.tokens = prompt->ids.size();
    JsonObjectText meta;
    meta.AddRaw("index", row.index);
    meta.AddText("error", prompt.status().message());

    JsonObjectText object(row, columns_);
    object.AddText(columns_[0], prompt.ok() ? prompts.TextOf(*prompt) : "");
    object.AddRaw(columns_[1], prompt.ok() ? IdListText(prompt->ids) : "[]");
    object.AddRaw(columns_[2], std::move(meta).Close());
    work.line = std::move(object).Close() + "\n";
  }

  // Reads the rows that are available now, up to a few megabytes.
  absl::Status ReadBatch(std::vector<Work>& batch) {
    constexpr size_t kMostRows = 4096;
    constexpr size_t kMostBytes = size_t{4} << 20;
    for (size_t bytes = 0; batch.size() < kMostRows && bytes < kMostBytes;) {
      ASSIGN_OR_RETURN(std::optional<InputRow> row,
                       reader_->Next(std::chrono::seconds(batch.empty() ? 1 : 0)));
      if (!row) break;
      bytes += row->text.size();
      batch.push_back({*std::move(row)});
    }
    return absl::OkStatus();
  }

  absl::Status WriteRows(const PromptBuilder& prompts) {
    ASSIGN_OR_RETURN(const cpu::CoreShare cores, cpu::ShareCores(*MakeSoloCommunicator()));
    cpu::ThreadPool pool(options_.engine.threads.value_or(cores.threads));
    while (!reader_->done()) {
      std::vector<Work> batch;
      const absl::Status read = ReadBatch(batch);
      pool.Run(std::ssize(batch), [&](int64_t i, int) {
        try {
          Format(batch[i], prompts);
        } catch (const std::bad_alloc&) {
          batch[i].line.clear();
        }
      });
      for (const Work& work : batch) {
        if (work.line.empty())
          return absl::ResourceExhaustedError(absl::StrCat("out of memory at row ", rows_ + 1));
        ++rows_;
        tokens_ += static_cast<int64_t>(work.tokens);
        errors_ += static_cast<int>(!work.error.ok());
        if (!work.error.ok()) console_.RowProblem(absl::StrCat("error: ", work.error.message()));
        writer_->Add(work.line);
      }
      RETURN_IF_ERROR(read);
      RETURN_IF_ERROR(writer_->Flush());
      const std::optional<double> total = reader_->EstimateRows();
      console_.Progress(total ? rows_ / *total : -1, [&] { return Counted(rows_, "row"); });
    }
    return writer_->Complete({.own_columns = columns_,
                              .schemas = reader_->schemas(),
                              .has_prompt_flags = !options_.input.prompts.empty(),
                              .part = {options_.input.subset, options_.input.split},
                              .bare_formula_columns = reader_->BareFormulaColumns()});
  }

  const std::vector<std::string> columns_ = {"prompt_text", "prompt_token_ids", "tokenize_meta"};
  const JobOptions& options_;
  Console& console_;
  std::optional<RowReader> reader_;
  std::unique_ptr<RowWriter> writer_;
  TextTools text_;
  int vocab_size_ = 0;
  int64_t rows_ = 0;
  int64_t tokens_ = 0;
  int64_t errors_ = 0;
};

}  // namespace

ExitCode Tokenize(const JobOptions& options, Console& console) {
  return TokenizeJob(options, console).Run();
}

}  // namespace chorus
