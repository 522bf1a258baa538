// What it costs a device to verify drafted tokens, which decides when speculation pays.
#pragma once

namespace chorus {

struct DraftCosts {
  // A step of up to this many tokens takes little longer than one of a single token. 0 for no
  // speculation.
  int step_tokens = 0;
  // A drafted token pays for itself if it is accepted at least this often.
  float least_chance = 0;
  // What drafting at all adds to a step, as a share of one.
  float overhead = 0;
  // Tokens that a grammar forces are nearly always right, so they may fill a step up to this many.
  int forced_step_tokens = 0;
};

}  // namespace chorus
