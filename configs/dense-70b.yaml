# A dense model of 70 billion parameters on one node of eight 80 GB GPUs.
#
#   mpirun -n 8 --bind-to none chorus generate prompts.jsonl responses.jsonl \
#       --config configs/dense-70b.yaml
#
# To see what it takes of each GPU, here or on other hardware:
#
#   chorus plan --config configs/dense-70b.yaml --gpus 8 --gpu h100

# Gated: ask for access on its page, then set HF_TOKEN or run `hf auth login`.
model: meta-llama/Llama-3.3-70B-Instruct
# Refuse to start if there is no GPU, in place of falling back to the CPU.
device: cuda
dtype: bf16

# Four GPUs share every layer, with 35 GB of weights each and the rest of their memory as cache. A
# node so runs two replicas. On GPUs of 40 GB, make it 8.
tp: 4

# Prompt and response together. Longer prompts are skipped.
max-seq-length: 16384
# Half of the default. A step's buffers shrink with it, which leaves more memory to the cache.
max-batch-tokens: 4096

# The same bytes on every layout and after every resume, at some cost in speed.
# deterministic: true
