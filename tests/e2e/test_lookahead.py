"""Where the branches of chorus lookahead start and end."""

import check_output
from support.cli import chat, run_job, token_rows


def test_a_half_written_reply(llama):
    row = chat("Name a river.", "The longest is")
    job = run_job("lookahead", llama, [row], "--continue-final-message", "--return-token-ids")
    tokenizer = check_output.load_tokenizer(llama)
    text = tokenizer.apply_chat_template(
        row["messages"], tokenize=False, continue_final_message=True
    )
    assert job.meta("prompt_token_ids") == [tokenizer.encode(text)]
    assert [len(branch["token_ids"]) for branch in job.responses[0]] == [2] * 5


def test_a_branch_stops_at_an_end_token(llama):
    flags = ["--branches", 2, "--depth", 4]
    [free] = run_job("lookahead", llama, ["a"], *flags, "--ignore-eos").responses
    first, second = (branch["token_ids"] for branch in free)
    ends = ["--termination-id", first[0], second[1]]
    [cut] = run_job("lookahead", llama, ["a"], *flags, *ends).responses
    assert [branch["token_ids"] for branch in cut] == [first[:1], second[:2]]
    assert cut[0]["text"] == ""


def test_the_context_limits_the_depth(llama):
    rows, flags = token_rows([30, 32]), ["--max-seq-length", 32, "--depth", 5, "--ignore-eos"]
    job = run_job("lookahead", llama, rows, *flags)
    assert job.meta("finish_reason") == ["length", "skipped"]
    assert len(job.responses[0][0]["token_ids"]) == 2 and job.responses[1] is None
