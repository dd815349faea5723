#include "check/line_pairs.h"

#include <cctype>
#include <set>

#include "check/peak.h"

namespace cudaclean {
namespace {

// What speaks for two lines being one. The text outweighs the size, and the size the position. But
// one more pair outweighs two equal sizes, which are common by chance when a batch is doubled.
enum Evidence : int {
  kSameText = 100,
  kAlike = 40,  // the text was edited, or is not known
  kSameFunction = 20,
  kSameFile = 20,
  kSameSize = 15,
  kSameDistance = 10,  // from the pair before it
  kSameTakers = 5,
  kSameNumber = 1,
};

// The names and numbers of a line, so that spacing, quotes and comments do not count.
std::vector<std::string_view> words_of_source(std::string_view source) {
  source = source.substr(0, std::min<size_t>(source.find(" #"), ledger::kMostSourceLetters));
  const auto is_letter = [](unsigned char byte) {
    return std::isalnum(byte) != 0 || byte == '_' || byte >= 0x80;
  };
  std::vector<std::string_view> words;
  for (auto from = source.begin(), to = from;
       (from = std::find_if(to, source.end(), is_letter)) != source.end();) {
    to = std::find_if_not(from, source.end(), is_letter);
    words.emplace_back(from, to);
  }
  return words;
}

struct ComparedLine {
  const PeakLine* line;
  uint64_t bytes;
  std::vector<std::string_view> words;
  std::set<std::optional<TensorRole>> roles{};
  size_t closest_file = 0;  // the most names that its path shares with one of the other run's
  std::vector<uint64_t> sizes_in_function{};  // sorted
  bool is_paired = false;
};

struct ComparedRun {
  ComparedRun(std::span<const PeakLine> own, std::span<const PeakLine> others) {
    for (const PeakLine& line : own) {
      functions[{line.file, line.function}].push_back(lines.size());
      ComparedLine& added =
          lines.emplace_back(ComparedLine{&line, line.bytes(), words_of_source(line.source)});
      for (const auto& [taker, share] : line.parts) added.roles.insert(taker.role);
      for (const PeakLine& other : others)
        added.closest_file = std::max(added.closest_file, shared_ending(line.file, other.file));
    }
    for (const auto& [name, members] : functions) {
      std::vector<uint64_t> sizes;
      for (const size_t at : members) sizes.push_back(lines[at].bytes);
      std::ranges::sort(sizes);
      for (const size_t at : members) lines[at].sizes_in_function = sizes;
    }
  }

  std::vector<ComparedLine> lines;
  std::map<std::pair<std::string_view, std::string_view>, std::vector<size_t>> functions;
};

bool has_same_text(const ComparedLine& one, const ComparedLine& other) {
  return !one.words.empty() && one.words == other.words;
}

// Lines that make tensors look much alike, so an edit must also leave the first word or the size.
bool may_be_edit(const ComparedLine& one, const ComparedLine& other) {
  if (one.words.empty() || other.words.empty()) {
    // A function that has all the same sizes as before had its lines reordered at most.
    if (one.bytes != other.bytes && one.sizes_in_function == other.sizes_in_function) return false;
    return std::ranges::find_first_of(one.roles, other.roles) != one.roles.end();
  }
  if (one.words[0] != other.words[0] && one.bytes != other.bytes) return false;
  const auto& [fewer, more] = std::minmax(
      one.words, other.words, [](const auto& a, const auto& b) { return a.size() < b.size(); });
  const auto shared = std::ranges::count_if(
      fewer, [&all = more](std::string_view word) { return std::ranges::count(all, word) > 0; });
  return 2 * static_cast<size_t>(shared) >= fewer.size();
}

// 0 if they cannot be the same line.
int likeness(const ComparedLine& one, const ComparedLine& other) {
  const PeakLine& a = *one.line;
  const PeakLine& b = *other.line;
  if (a.file.empty() != b.file.empty()) return 0;
  // Two files whose names the other run lacks count as one, which was renamed.
  const size_t names = shared_ending(a.file, b.file);
  const bool same_file = names == one.closest_file && names == other.closest_file;
  const bool same_function = a.function == b.function;
  const bool same_size = one.bytes == other.bytes;
  const bool same_text = has_same_text(one, other);
  const bool same_takers =
      std::ranges::equal(a.parts, b.parts, [](auto& x, auto& y) { return x.first == y.first; });
  // At most two of the file, the function, the size and the text may differ.
  const int same = int{same_file} + int{same_function} + int{same_size} + int{same_text};
  // Without debug information a whole function is one line.
  const bool is_place = a.line == 0 && b.line == 0 && same_file && same_function;
  if (same < 2 || !(same_text || is_place || may_be_edit(one, other))) return 0;
  return (same_text ? kSameText : kAlike) + (same_function ? kSameFunction : 0) +
         (same_size ? kSameSize : 0) + (same_file ? kSameFile : 0) +
         (same_takers ? kSameTakers : 0) + (a.line == b.line ? kSameNumber : 0);
}

class LinePairing {
 public:
  LinePairing(std::span<const PeakLine> before, std::span<const PeakLine> after)
      : before_(before, after), after_(after, before) {
    for (const ComparedLine& one : before_.lines) {
      std::vector<int>& row = likeness_.emplace_back();
      for (const ComparedLine& other : after_.lines) row.push_back(likeness(one, other));
    }
    rule_out_edits_of_kept_lines();
  }

  std::vector<const PeakLine*> pair() {
    std::vector<const PeakLine*> partners(after_.lines.size());
    for (Chain chain; !(chain = best_chain()).pairs.empty();) {
      for (const auto& [a, b] : chain.pairs) {
        before_.lines[a].is_paired = after_.lines[b].is_paired = true;
        partners[b] = before_.lines[a].line;
      }
    }
    return partners;
  }

 private:
  struct Chain {
    int score = 0;
    std::vector<std::pair<size_t, size_t>> pairs{};
  };

  // A text that both runs have equally often was at most moved, so its lines pair with no other.
  void rule_out_edits_of_kept_lines() {
    std::map<std::vector<std::string_view>, int> surplus;
    for (const ComparedLine& line : before_.lines) ++surplus[line.words];
    for (const ComparedLine& line : after_.lines) --surplus[line.words];
    for (size_t a = 0; a < before_.lines.size(); ++a) {
      for (size_t b = 0; b < after_.lines.size(); ++b) {
        const auto& one = before_.lines[a].words;
        const auto& other = after_.lines[b].words;
        const auto is_kept = [&](const auto& words) {
          return !words.empty() && surplus[words] == 0;
        };
        if (likeness_[a][b] > 0 && one != other && (is_kept(one) || is_kept(other)))
          likeness_[a][b] = 0;
      }
    }
  }

  Chain best_chain() const {
    Chain best;
    for (const auto& one : before_.functions) {
      for (const auto& other : after_.functions) {
        if (Chain chain = align(one.second, other.second); chain.score > best.score)
          best = std::move(chain);
      }
    }
    return best;
  }

  // The pairs with the highest score that keep the order of both functions' lines.
  Chain align(const std::vector<size_t>& rows, const std::vector<size_t>& columns) const {
    struct Link {
      int score = 0;
      size_t previous = 0;  // link 0 is the empty chain
      size_t a = 0;
      size_t b = 0;
    };
    std::vector<Link> links(1);
    std::vector<size_t> best(columns.size() + 1);  // among the rows so far, and so many columns
    std::map<int64_t, size_t> last_by_shift;
    const auto better = [&](size_t one, size_t other) {
      return links[other].score > links[one].score ? other : one;
    };
    for (const size_t a : rows) {
      if (before_.lines[a].is_paired) continue;
      const std::vector<size_t> above = best;
      for (size_t column = 0; column < columns.size(); ++column) {
        best[column + 1] = better(above[column + 1], best[column]);
        const size_t b = columns[column];
        if (after_.lines[b].is_paired || likeness_[a][b] == 0) continue;
        Link link{links[above[column]].score, above[column], a, b};
        size_t& level =
            last_by_shift[int64_t{after_.lines[b].line->line} - before_.lines[a].line->line];
        if (level != 0 && links[level].score + kSameDistance > link.score)
          link = {links[level].score + kSameDistance, level, a, b};
        link.score += likeness_[a][b];
        level = links.size();
        links.push_back(link);
        best[column + 1] = better(best[column + 1], level);
      }
    }
    Chain chain{links[best.back()].score};
    for (size_t at = best.back(); at != 0; at = links[at].previous)
      chain.pairs.emplace_back(links[at].a, links[at].b);
    return chain;
  }

  ComparedRun before_;
  ComparedRun after_;
  std::vector<std::vector<int>> likeness_;
};

}  // namespace

std::vector<const PeakLine*> pair_lines(std::span<const PeakLine> before,
                                        std::span<const PeakLine> after) {
  return LinePairing(before, after).pair();
}

}  // namespace cudaclean
