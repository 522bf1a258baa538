// Runs a language model inside your own program, as one process or under mpirun.
// docs/library.md is the manual.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace chorus {

// Under a launcher, every rank makes the same calls with the same arguments, from the thread that
// may use MPI, and gets the same results.
class LLM {
 public:
  // A model that cannot be loaded, or a device or rank that has failed.
  struct Error : std::runtime_error {
    using std::runtime_error::runtime_error;
  };

  // Each has the meaning and the default of the flag with that name.
  struct Options {
    std::string model = {};  // a folder or a Hub id
    std::string revision = {};
    std::string megatron_model_path = {};
    std::string tokenizer = {};
    std::string dtype = "bf16";   // or fp16, fp32
    std::string device = "auto";  // or cpu, cuda
    // Ranks beyond tp times pp become replicas, which share out the requests.
    int tp = 1;
    int pp = 1;
    int ep = 1;
    int etp = 1;
    std::optional<bool> deterministic = {};
    std::optional<bool> bf16_products = {};
    std::optional<int> threads = {};
    std::optional<int> max_seq_length = {};
    std::optional<int> max_batch_size = {};
    std::optional<double> kv_cache_buffer_size_gb = {};
    double distributed_timeout_minutes = 60;
    // Gets the notices, on rank 0 and on any thread. By default they go to standard error.
    std::function<void(std::string_view)> on_notice = {};
    std::string quantize = {};  // int8, int4 or fp8
    std::optional<bool> quantize_activations = {};
    std::string kv_cache_dtype = "auto";  // or fp8, int8
  };

  struct Message {
    std::string role;
    std::string content;
  };
  using Chat = std::vector<Message>;
  using TokenIds = std::vector<int32_t>;

  // Likewise. A chat follows the model's generation_config.json where these say nothing.
  struct Sampling {
    std::optional<int> max_new_tokens = {};
    std::optional<int> min_new_tokens = {};
    std::optional<double> temperature = {};
    std::optional<int> top_k = {};
    std::optional<double> top_p = {};
    std::optional<double> min_p = {};
    std::optional<double> repetition_penalty = {};
    std::optional<double> presence_penalty = {};
    std::optional<double> frequency_penalty = {};
    // Without one, each request of this LLM draws other random numbers.
    std::optional<uint64_t> seed = {};
    std::optional<std::vector<std::string>> stop_words = {};
    bool ignore_eos = false;
    bool return_log_probs = false;
    std::map<int32_t, double> logit_bias = {};
    std::optional<int> thinking_budget = {};
    // At most one of these constrains the response. Each is the text itself, and not a file.
    std::optional<std::string> json_schema = {};
    bool json_object = false;
    std::optional<std::string> regex = {};
    std::optional<std::vector<std::string>> one_of = {};
    std::optional<std::string> grammar = {};
  };

  struct Request {
    // Text gets no chat template.
    std::variant<std::string, Chat, TokenIds> prompt;
    Sampling sampling = {};
  };

  struct Response {
    std::string text;
    TokenIds prompt_token_ids;
    TokenIds token_ids;
    std::vector<float> logprobs;  // of each of those, with return_log_probs
    // eos, stop or length; interrupted if it was cancelled; skipped or error, which `error`
    // explains.
    std::string finish_reason;
    std::string error;
    std::string reasoning;  // the thinking before a constrained answer, which `text` then lacks
  };

  // Gets the next piece of the response to requests[request], on the one rank that leads it. The
  // pieces are whole characters. To return false cancels that request.
  using OnText = std::function<bool(size_t request, std::string_view piece)>;

  // Loads the model, and starts MPI under a launcher unless the program has. Throws Error.
  explicit LLM(const Options& options);
  LLM(LLM&&) noexcept;
  LLM& operator=(LLM&&) noexcept;
  ~LLM();

  // Runs the requests in batches, and gives a response for each. A bad request gets one with an
  // error, and harms no other. Throws Error, or what `on_text` has thrown.
  std::vector<Response> Generate(const std::vector<Request>& requests, const OnText& on_text = {});

  // This process among all ranks.
  int rank() const;
  int ranks() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace chorus
