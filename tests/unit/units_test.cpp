#include "units.h"

#include <gtest/gtest.h>

namespace cudaclean {
namespace {

using namespace std::chrono_literals;

TEST(Units, ReadsSizesAsPeopleWriteThem) {
  for (const char* text : {"4GiB", "4G", "4 gb", " 4Gi\r\n", "4096m", "4294967296"}) {
    EXPECT_EQ(parse_size(text), uint64_t{4} << 30) << text;
  }
  EXPECT_EQ(parse_size("1.5GiB"), uint64_t{3} << 29);
  for (const char* text : {"", "G", "-1", "1e3", "nan", "4 GiBs", "1,5G", "1.2.3", "99999999T"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

TEST(Units, ReadsTimes) {
  EXPECT_EQ(parse_time("500ms"), 500ms);
  EXPECT_EQ(parse_time("30S"), 30s);
  EXPECT_EQ(parse_time("2 h"), 2h);
  EXPECT_EQ(parse_time("0.25"), 250ms);
  EXPECT_EQ(parse_time("soon"), std::nullopt);
}

TEST(Units, RoundsUpIntoTheNextUnit) {
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size((1 << 20) - 1), "1.0 MiB");
  EXPECT_EQ(format_size(uint64_t{3} << 29), "1.5 GiB");
  EXPECT_EQ(format_time(185s), "3 min");
}

}  // namespace
}  // namespace cudaclean
