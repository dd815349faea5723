#include "check/peak_change.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <rapidcheck.h>

namespace cudaclean {
namespace {

PeakLine at(uint32_t line, std::string source, uint64_t bytes, std::string function = "main",
            std::string file = "/a/train.py", TensorRole role = TensorRole::kOther) {
  return {std::move(file), line, std::move(function), std::move(source), {{{role}, {bytes}}}};
}

PeakChange compare(std::vector<PeakLine> before, std::vector<PeakLine> after) {
  return compare_peaks({.has_lines = true, .lines = std::move(before)},
                       {.has_lines = true, .lines = std::move(after)});
}

// Such as "3>5 +8": line 3 is now line 5, and holds 8 more. A line that a run lacks is 0.
std::string in_short(const PeakChange& change) {
  std::string text;
  for (const LineChange& line : change.lines) {
    text +=
        fmt::format("{}{}>{} {:+}", text.empty() ? "" : ", ", line.before ? line.before->line : 0,
                    line.after ? line.after->line : 0, line.change.bytes());
  }
  return text;
}

struct Edit {
  const char* name;
  std::vector<PeakLine> before;
  std::vector<PeakLine> after;
  const char* expected;
  const char* without_text = nullptr;  // if less can be told once the earlier text is lost
};

void PrintTo(const Edit& edit, std::ostream* out) { *out << edit.name; }

constexpr char kModel[] = "model = Net().cuda()";
constexpr char kBatch[] = "x = torch.rand(32, 1024, device='cuda')";
constexpr char kBigBatch[] = "x = torch.rand(64, 1024, device='cuda')";
constexpr char kCache[] = "cache = torch.rand(n, 1024, device='cuda')";
constexpr char kStep[] = "model(x).sum().backward()";
constexpr char kLayer[] = "x = self.layer(x)";

const Edit kEdits[] = {
    {"lines_inserted_above",
     {at(3, kModel, 100), at(4, kBatch, 8), at(5, kStep, 30)},
     {at(4, kModel, 100), at(5, kBatch, 8), at(6, kStep, 30)},
     ""},
    {"a_new_line_takes_an_old_ones_number",
     {at(3, kModel, 100), at(4, kBatch, 8), at(5, kStep, 30)},
     {at(3, kModel, 100), at(4, kCache, 40), at(5, kBatch, 8), at(6, kStep, 30)},
     "0>4 +40"},
    {"a_line_removed",
     {at(3, kModel, 100), at(4, kCache, 40), at(5, kBatch, 8)},
     {at(3, kModel, 100), at(4, kBatch, 8)},
     "4>0 -40"},
    {"a_moved_function",
     {at(3, kModel, 100, "build"), at(8, kBatch, 8, "step"), at(9, kStep, 30, "step")},
     {at(3, kBatch, 8, "step"), at(4, kStep, 50, "step"), at(9, kModel, 100, "build")},
     "9>4 +20"},
    {"a_function_moved_to_another_file",
     {at(3, kModel, 100, "build"), at(8, kBatch, 8)},
     {at(20, kModel, 100, "build", "/a/net.py"), at(4, kBatch, 8)},
     ""},
    {"a_renamed_function",
     {at(3, kModel, 100, "build"), at(8, kBatch, 8)},
     {at(3, kModel, 100, "make"), at(8, kBatch, 16)},
     "8>8 +8"},
    {"another_checkout_with_two_files_of_one_name",
     {at(3, kLayer, 8, "forward", "/a/dec/net.py"), at(3, kLayer, 16, "forward", "/a/enc/net.py")},
     {at(5, kLayer, 16, "forward", "/b/dec/net.py"), at(7, kLayer, 32, "forward", "/b/enc/net.py")},
     "3>7 +16, 3>5 +8"},
    {"a_copy_under_another_name",
     {at(3, kModel, 100), at(4, kBatch, 8)},
     {at(5, kModel, 100, "main", "/b/v2.py"), at(6, kBigBatch, 16, "main", "/b/v2.py")},
     "4>6 +8"},
    {"the_first_of_two_identical_lines_grows",
     {at(3, kLayer, 8), at(4, kLayer, 8)},
     {at(6, kLayer, 20), at(7, kLayer, 8)},
     "3>6 +12"},
    {"identical_lines_double",
     {at(3, kLayer, 4), at(4, kLayer, 8), at(5, kLayer, 16)},
     {at(4, kLayer, 8), at(5, kLayer, 16), at(6, kLayer, 32)},
     "5>6 +16, 4>5 +8, 3>4 +4"},
    {"a_third_identical_line_between_two",
     {at(3, kLayer, 4), at(4, kLayer, 8)},
     {at(3, kLayer, 4), at(4, kLayer, 40), at(5, kLayer, 8)},
     "0>4 +40"},
    {"an_identical_line_of_the_same_size_is_added_first",
     {at(3, kModel, 100), at(6, kLayer, 8), at(7, kStep, 30)},
     {at(3, kModel, 100), at(4, kLayer, 8), at(7, kLayer, 8), at(8, kStep, 30)},
     "0>4 +8"},
    {"a_line_edited_in_place",
     {at(3, kModel, 100), at(4, kBatch, 8), at(5, kStep, 30)},
     {at(3, kModel, 100), at(4, kBigBatch, 16), at(5, kStep, 60)},
     "5>5 +30, 4>4 +8"},
    {"an_edited_line_below_a_new_one_like_it",
     {at(4, kBatch, 8), at(5, kStep, 30)},
     {at(4, kCache, 40), at(5, kBigBatch, 16), at(6, kStep, 30)},
     "0>4 +40, 4>5 +8"},
    {"a_renamed_variable",
     {at(4, kBatch, 8)},
     {at(9, "inputs = torch.rand(32, 1024, device='cuda')", 8)},
     ""},
    {"a_formatter_breaks_the_line", {at(4, kBatch, 8)}, {at(6, "x = torch.rand(", 16)}, "4>6 +8"},
    {"two_lines_change_places",
     {at(3, kCache, 40), at(4, kBatch, 8)},
     {at(3, kBatch, 8), at(4, kCache, 40)},
     ""},
    {"two_classes_change_places",
     {at(3, kLayer, 4, "forward"), at(4, "y = a(x)", 6, "forward"), at(13, kLayer, 8, "forward"),
      at(15, "z = b(x)", 10, "forward")},
     {at(3, kLayer, 8, "forward"), at(5, "z = b(x)", 10, "forward"), at(13, kLayer, 4, "forward"),
      at(14, "y = a(x)", 6, "forward")},
     ""},
    {"the_peak_moves_to_another_line",
     {at(3, kModel, 100), at(4, kBatch, 8)},
     {at(3, kModel, 100), at(9, kCache, 40)},
     "0>9 +40, 4>0 -8",
     "4>9 +32"},
    {"the_peak_moves_to_another_role",
     {at(5, kStep, 30, "main", "/a/train.py", TensorRole::kActivations)},
     {at(6, "opt.step()", 50, "main", "/a/train.py", TensorRole::kOptimizer)},
     "0>6 +50, 5>0 -30"},
    {"functions_of_one_name_in_two_files",
     {at(3, kLayer, 8, "forward", "/a/dec.py"), at(9, kModel, 100, "build", "/a/enc.py")},
     {at(3, "x = self.norm(x)", 20, "forward", "/a/enc.py"),
      at(9, kModel, 100, "build", "/a/enc.py")},
     "0>3 +20, 3>0 -8"},
};

class PeakEdits : public testing::TestWithParam<Edit> {};

TEST_P(PeakEdits, WithText) {
  EXPECT_EQ(in_short(compare(GetParam().before, GetParam().after)), GetParam().expected);
}

TEST_P(PeakEdits, WithoutTheEarlierText) {
  Edit edit = GetParam();
  for (PeakLine& line : edit.before) line.source.clear();
  EXPECT_EQ(in_short(compare(edit.before, edit.after)),
            edit.without_text != nullptr ? edit.without_text : edit.expected);
}

INSTANTIATE_TEST_SUITE_P(All, PeakEdits, testing::ValuesIn(kEdits),
                         [](const auto& one) { return one.param.name; });

std::vector<PeakLine> any_lines() {
  std::vector<PeakLine> lines;
  for (uint32_t line = 1, end = *rc::gen::inRange(1U, 20U); line < end; ++line) {
    lines.push_back(at(line, *rc::gen::element<std::string>("", kLayer, kBatch, kBigBatch, kStep),
                       *rc::gen::inRange<uint64_t>(1, 5), *rc::gen::element<std::string>("f", "g"),
                       *rc::gen::element<std::string>("/a/x.py", "/a/y.py", "/a/b/x.py")));
  }
  return lines;
}

TEST(PeakChange, TheChangesAddUpAndAShiftAloneIsNone) {
  EXPECT_TRUE(rc::check([] {
    const std::vector<PeakLine> before = any_lines();
    const std::vector<PeakLine> after = any_lines();
    uint64_t bytes = 0;
    for (const PeakLine& line : before) bytes += line.bytes();
    for (const LineChange& line : compare(before, after).lines)
      bytes += line.change.after - line.change.before;
    for (const PeakLine& line : after) bytes -= line.bytes();
    RC_ASSERT(bytes == 0U);

    std::vector<PeakLine> shifted = before;
    const uint32_t shift = *rc::gen::inRange(0U, 4U);
    for (PeakLine& line : shifted) line.line += shift;
    RC_ASSERT(in_short(compare(before, shifted)) == "");
  }));
}

}  // namespace
}  // namespace cudaclean
