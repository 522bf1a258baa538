#include "tasks/task_tools.h"

#include "tasks/generate/reply_tools.h"

namespace chorus {

TaskTools::TaskTools(const TaskOptions& options, const SessionSetup& setup, Console& console,
                     std::shared_ptr<ReplyTools> replies)
    : options(options),
      config(setup.config),
      text(setup.text),
      console(console),
      max_sequence_length(setup.max_sequence_length()),
      step_tokens(setup.sizes.scheduling.max_batch_tokens),
      prompts(options.prompt, text, config.decoder.vocab_size, max_sequence_length, console,
              options.response.messages),
      replies(replies != nullptr ? std::move(replies)
                                 : std::make_shared<ReplyTools>(options.response.response_template,
                                                                text, config.decoder.vocab_size)) {}

}  // namespace chorus
