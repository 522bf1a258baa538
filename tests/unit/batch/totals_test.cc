#include "batch/totals.h"

#include <gtest/gtest.h>

namespace chorus {
namespace {

TEST(DescribeTokens, GivesARateOnlyOnceSomeTimeIsRecorded) {
  Totals totals;
  totals.Add({.usage = {.prompt_tokens = 12, .cached_prompt_tokens = 4}});
  EXPECT_EQ(DescribeTokens(totals), "12 prompt (4 cached)");
  totals.run_seconds = 2;
  EXPECT_EQ(DescribeTokens(totals), "12 prompt (4 cached), 6.0 a second");

  totals.Add({.usage = {.generated_tokens = 5}});
  EXPECT_EQ(DescribeTokens(totals), "12 prompt (4 cached), 5 generated, 2.5 generated a second");
  totals.run_seconds = 0;
  EXPECT_EQ(DescribeTokens(totals), "12 prompt (4 cached), 5 generated");
}

}  // namespace
}  // namespace chorus
