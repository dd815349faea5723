// Jobs in miniature, through the shim's clock and tables, the file and the reader, to the verdict.
#include "memory/growth.h"

#include <gtest/gtest.h>

#include <deque>
#include <filesystem>
#include <functional>

#include "observe/tensor_reader.h"
#include "tensors/tables.h"

namespace cudaclean {
namespace {

constexpr uint8_t kBackward = ledger::TensorSite::kForCaller;
constexpr uint8_t kGradients = ledger::TensorSite::kRecordsGradients;
constexpr stacks::ModelFrames kInModel{.with_self = 1, .depth = 1};
constexpr stacks::ModelFrames kInLayer{.with_self = 3, .depth = 2};

// A line of the user's, and what it is under.
struct Where {
  uint32_t line = 0;
  uint8_t flags = 0;
  stacks::ModelFrames frames{};
  uint64_t module = 0;
};
constexpr Where kSuspect{1};
constexpr Where kState{40, 0, {.optimizes = true}};
constexpr Where kMovesLayer{1, 0, {.loads = 1}};
constexpr Where kMovesModel{1, 0, {.loads = 3}};

enum Answer { kPasses, kWarns, kFails };

class Job {
 public:
  using Tensor = std::shared_ptr<void>;
  std::deque<Tensor> kept;

  ~Job() {
    kept.clear();
    std::filesystem::remove_all(folder_);
  }

  Tensor make(const Where& where, uint64_t bytes = 512) {
    static uint64_t module = 0;
    module = where.module;
    const uint64_t address = next_address_ += 512;
    const tensors::Tensor tensor{Framework::kPyTorch, 0, false, address, bytes, 0};
    const tensors::Caller caller{where.line, (where.flags & kBackward) != 0, &frames_,
                                 [](const stacks::InnerFrames&, uint64_t) { return module; }};
    stacks::Described stack;
    stack.python.push_back({"main", "/train.py", where.line});
    const uint8_t flags = where.flags | tensors::flags_of(where.frames);
    while (!tables_.enter(caller, tensor, 0))
      tables_.prepare(caller.key, tensor,
                      {tables_.add_stack(caller.key, stack, 0), flags, where.frames});
    return {nullptr, [this, address](void*) { tables_.strike(address, 0); }};
  }
  void keep(const Where& where = kSuspect, uint64_t bytes = 512) {
    kept.push_back(make(where, bytes));
  }
  void keep_many(int count, const Where& where = kSuspect) {
    while (count-- > 0) keep(where);
  }
  // As a loop over parameters does, with something freed in each turn.
  void keep_many_slowly(int count) {
    while (count-- > 0) make({3}), keep();
  }
  void keep_all(const std::vector<Tensor>& some) {
    kept.insert(kept.end(), some.begin(), some.end());
  }

  // A pass through that many layers, with the model's own work between them. It uses the three
  // lines after `line`.
  std::vector<Tensor> pass(uint32_t line, uint8_t flags, uint64_t layers = 6,
                           uint64_t bytes = 512) {
    std::vector<Tensor> graph{make({line + 1, flags, kInLayer}, bytes)};
    for (uint64_t layer = 1; layer <= layers; ++layer) {
      graph.push_back(make({line + 2, flags, kInLayer, layer}, bytes));
      make({line + 3, flags, kInModel}, bytes);
    }
    return graph;
  }
  std::vector<Tensor> forward(uint32_t line, uint8_t flags, uint64_t layers = 6,
                              uint64_t bytes = 512) {
    const Tensor batch = make({line, flags}, bytes);
    return pass(line, flags, layers, bytes);
  }

  void train(int steps, const std::function<void(int)>& after = {}, uint64_t bytes = 512) {
    for (int step = 0; step < steps; ++step) {
      const auto graph = forward(10, kGradients, 6, bytes);
      make({20, kBackward}, bytes);
      if (after) after(step);
    }
  }
  void evaluate(int steps, const std::function<void(int)>& after = {}) {
    for (int step = 0; step < steps; ++step) {
      forward(30, 0);
      if (after) after(step);
    }
  }

  std::vector<Finding> findings() {
    const Descriptor file = Descriptor::open(tables_.file().path().c_str(), O_RDONLY);
    Ledger ledger;
    ledger.header = header_;
    ledger.gpus.resize(1);
    const auto read_at = [&](uint64_t offset, std::span<char> into) {
      return pread(file.get(), into.data(), into.size(), static_cast<off_t>(offset)) > 0;
    };
    read_tensor_file(read_at, false, ledger);
    const Profile profile(ledger);
    return growth_findings(profile, find_climbs(profile, {}));
  }
  Answer answer() {
    const std::vector<Finding> all = findings();
    return all.empty() ? kPasses : std::ranges::all_of(all, &Finding::is_warning) ? kWarns : kFails;
  }
  uint64_t steps() const { return clock_.step(); }

 private:
  std::string folder_ = testing::TempDir() + "tensors-XXXXXX";
  ledger::Header header_ = [] {
    ledger::Header header = ledger::describe_this_process("");
    header.gpu_count = 1;
    return header;
  }();
  steps::Clock clock_;
  stacks::InnerFrames frames_{};
  tensors::Tables tables_{mkdtemp(folder_.data()), header_, clock_};
  uint64_t next_address_ = 0;
};

struct JobCase {
  const char* what;
  Answer answer;
  void (*run)(Job&);
};

// clang-format off
const JobCase kJobs[] = {
    {"plain training", kPasses, [](Job& j) { j.train(100); }},
    {"a variable that lasts into the next step", kPasses, [](Job& j) { j.train(3, [&](int) { j.kept = {j.make(kSuspect, 1 << 20)}; }); }},
    {"one kept in each step", kFails, [](Job& j) { j.train(100, [&](int) { j.keep(); }); }},
    {"one kept in each of four steps", kFails, [](Job& j) { j.train(4, [&](int) { j.keep(); }); }},
    {"one kept after each of four epochs", kFails,
     [](Job& j) { j.train(100, [&](int step) { if (step % 25 == 24) j.keep(); }); }},
    {"three large tensors", kWarns, [](Job& j) { j.train(90, [&](int step) { if (step % 30 == 29) j.keep(kSuspect, 1 << 20); }); }},
    {"three small tensors", kPasses, [](Job& j) { j.train(90, [&](int step) { if (step % 30 == 29) j.keep(); }, 1 << 20); }},
    {"a model's copy kept after each of two epochs", kWarns,
     [](Job& j) { j.train(90, [&](int step) { if (step % 45 == 44) j.keep_many(20); }, 1 << 20); }},
    {"a model's copy kept after each of three epochs", kWarns,
     [](Job& j) { j.train(90, [&](int step) { if (step % 30 == 29) j.keep_many(20); }); }},
    {"the best model's copy, replaced in each epoch", kPasses,
     [](Job& j) { j.train(90, [&](int step) { if (step % 30 == 29) j.keep_many(20), j.kept.resize(20); }), j.evaluate(5); }},
    {"a first copy, made just before the last step", kPasses,
     [](Job& j) { j.train(90, [&](int step) { if (step == 88) j.keep_many(30); }); }},
    {"a leak in the last hundredth of a long job", kFails,
     [](Job& j) { j.train(3000, [&](int step) { if (step > 2970) j.keep(); }); }},
    {"a leak that starts late, in a variable that always lasted", kFails,
     [](Job& j) { j.train(3000, [&](int step) { j.keep(); if (step < 2970) j.kept.resize(1); }); }},
    {"small tensors kept beside a batch of changing size", kFails,
     [](Job& j) { Job::Tensor batch; j.train(100, [&](int step) { j.keep(), batch = j.make(kSuspect, (1 + (step + 1) * 37UL % 41) << 20); }); }},
    {"fewer kept than the layers that share their stack", kFails,
     [](Job& j) { for (int n = 0; n < 12; ++n) j.kept.push_back(j.forward(50, 0, 48)[7]); }},
    {"five passes over the same input, which keep one layer's output", kFails,
     [](Job& j) { for (int n = 0; n < 5; ++n) j.kept.push_back(j.pass(50, kGradients, 12)[7]); }},
    {"the same, after a cache that only the first pass fills", kFails,
     [](Job& j) { j.keep({9, 0, {7, 3}}); for (int n = 0; n < 50; ++n) j.kept.push_back(j.pass(50, 0, 12)[7]); }},
    {"one of many gradients kept in each step", kFails,
     [](Job& j) { for (int n = 0; n < 20; ++n) { std::vector<Job::Tensor> all(60); for (auto& one : all) one = j.make({2, kBackward}); j.kept.push_back(all[0]); j.forward(50, kGradients); } }},
    {"a leak that main() frees as it returns", kFails,
     [](Job& j) { j.train(100, [&](int) { j.keep(); }), j.kept.clear(); }},
    {"a leak that train() frees before an evaluation", kFails,
     [](Job& j) { j.train(100, [&](int) { j.keep(); }), j.kept.clear(), j.evaluate(60); }},
    {"a leak in all of a short training, before a long evaluation", kWarns,
     [](Job& j) { j.train(30, [&](int) { j.keep(); }), j.evaluate(600); }},
    {"gradients gathered for a figure, and dropped before a long evaluation", kPasses,
     [](Job& j) { j.train(30, [&](int) { j.keep(); }), j.kept.clear(), j.evaluate(600); }},
    {"a leak in the shorter of two trainings", kFails,
     [](Job& j) { for (int n = 0; n < 60; ++n) j.forward(50, kGradients), j.make({2, kBackward}), j.keep(); j.train(100); }},
    {"losses gathered to choose a learning rate, before the training", kWarns,
     [](Job& j) { for (int n = 0; n < 20; ++n) j.forward(50, kGradients), j.make({2, kBackward}), j.keep(); j.train(100); }},
    {"a queue that is full at nine tenths", kPasses,
     [](Job& j) { j.train(100, [&](int step) { j.keep(); if (step >= 90) j.kept.pop_front(); }); }},
    {"a queue that is full two steps before the end", kWarns,
     [](Job& j) { j.train(100, [&](int step) { j.keep(); if (step >= 97) j.kept.pop_front(); }); }},
    {"a cache that is full at two thirds", kPasses,
     [](Job& j) { j.train(100, [&](int step) { if (step < 66) j.keep(); }); }},
    {"a cache whose misses grow rare", kWarns,
     [](Job& j) { j.train(1025, [&](int step) { if ((step & (step - 1)) == 0) j.keep(); }); }},
    {"a list that each epoch empties", kPasses,
     [](Job& j) { j.train(99, [&](int step) { if (step % 50 == 0) j.kept.clear(); j.keep(); }); }},
    {"the same, with a longer last epoch", kWarns,
     [](Job& j) { j.train(110, [&](int step) { if (step == 50) j.kept.clear(); j.keep(); }); }},
    {"results gathered at the end", kWarns,
     [](Job& j) { j.train(100), j.evaluate(25, [&](int) { j.keep(); }); }},
    {"features gathered first, and used for long", kWarns,
     [](Job& j) { j.evaluate(100, [&](int) { j.keep(); }), j.train(60); }},
    {"data moved to the GPU first", kPasses, [](Job& j) { j.keep_many(1000), j.train(60); }},
    {"a job that ends in a loop over parameters, in its second round", kWarns,
     [](Job& j) { j.forward(30, 0), j.train(300), j.keep_many_slowly(200), j.forward(30, 0); }},
    {"a server that keeps each answer", kFails, [](Job& j) { j.evaluate(100, [&](int) { j.keep(); }); }},
    {"a loop that only keeps", kFails, [](Job& j) { j.keep_many(100); }},
    {"the same after a model was loaded", kFails, [](Job& j) { j.keep_many(40, {8, 0, kMovesModel.frames}), j.keep_many(100); }},
    {"two buffers for each of a model's tensors", kWarns, [](Job& j) { j.keep_many(50, {8, 0, kMovesModel.frames}), j.keep_many(100); }},
    {"a loop that only keeps, after other work", kWarns, [](Job& j) { j.train(100), j.keep_many(100); }},
    {"graphs kept in a short evaluation", kFails,
     [](Job& j) { j.train(300); for (int n = 0; n < 12; ++n) j.keep_all(j.forward(50, kGradients)); }},
    {"one last pass that keeps its graph", kPasses,
     [](Job& j) { j.train(100), j.keep_all(j.forward(50, kGradients, 24)); }},
    {"nothing but one pass", kPasses, [](Job& j) { j.keep_all(j.forward(50, kGradients, 48)); }},
    {"one pass through layers that share their weights", kWarns,
     [](Job& j) { j.keep({4, kGradients, kInLayer}); for (int n = 0; n < 24; ++n) j.make({5, kGradients, kInLayer}), j.keep({6, kGradients, kInLayer}); }},
    {"the gradients of one backward()", kPasses,
     [](Job& j) { j.forward(50, kGradients, 24); for (int n = 0; n < 600; ++n) j.make({7, kBackward}), j.keep({2, kBackward}); }},
    {"an optimizer's first step", kPasses,
     [](Job& j) { j.train(1); for (int n = 0; n < 200; ++n) j.make({41, 0, kState.frames}), j.keep(kState); }},
    {"ever longer sequences", kPasses,
     [](Job& j) { for (uint64_t n = 1; n < 60; ++n) j.kept.clear(), j.keep_all(j.forward(50, kGradients, n)); }},
    {"ever larger batches", kWarns,
     [](Job& j) { for (uint64_t n = 1; n < 60; ++n) j.train(1, [&](int) { j.kept = {j.make(kSuspect, n * 1024)}; }, n * 512); }},
    {"a cache of keys and values", kWarns,
     [](Job& j) { j.evaluate(100, [&](int step) { j.kept = {j.make({1, 0, kInLayer}, 512 + step * 512UL)}; }); }},
    {"tokens joined to themselves", kPasses,
     [](Job& j) { j.keep({2}, 1 << 24), j.evaluate(100, [&](int step) { j.keep(kSuspect, 512 + step * 512UL), j.kept.erase(j.kept.begin() + 1, j.kept.end() - 1); }); }},
    {"an index joined to itself", kFails,
     [](Job& j) { j.evaluate(100, [&](int step) { j.kept = {j.make(kSuspect, 512 + step * 512UL)}; }); }},
    {"a model kept for each trial", kFails, [](Job& j) { j.keep_many(60, kMovesLayer); }},
    {"a deep model kept for each trial, and run once", kFails,
     [](Job& j) { for (uint64_t n = 0; n < 10; ++n) j.keep_many(15, kMovesModel), j.make({5, 0, kInLayer, n}); }},
    {"nothing but moving one deep model, or many", kWarns, [](Job& j) { j.keep_many(150, kMovesModel); }},
    {"a checkpoint read at the end, or many", kWarns, [](Job& j) { j.train(100), j.keep_many(150, kMovesModel); }},
    {"an optimizer kept for each round", kFails,
     [](Job& j) { j.train(100, [&](int step) { if (step % 5 == 4) j.keep(kState); }); }},
};
// clang-format on

TEST(Growth, EachKindOfJobGetsItsAnswer) {
  for (const JobCase& one : kJobs) {
    Job job;
    one.run(job);
    EXPECT_EQ(job.answer(), one.answer) << one.what;
  }
}

TEST(Growth, IsGivenForEachStepThatRunsTheLine) {
  Job job;
  job.train(100, [&](int) { job.keep(kSuspect, 4096); });
  EXPECT_EQ(job.steps(), 100U);
  EXPECT_EQ(std::get<Growth>(job.findings().at(0).what).bytes_per_step, 4096);
}

TEST(Growth, IsFoundHoweverManyLinesThereAre) {
  Job job;
  job.train(5, [&](int) {
    for (uint32_t line = 100; line < 3100; ++line) job.keep({line});
  });
  EXPECT_EQ(job.findings().size(), 3000U);
}

}  // namespace
}  // namespace cudaclean
