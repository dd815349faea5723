#include "act/survey.h"

#include "diagnose/diagnosis.h"
#include "observe/activity.h"

namespace cudaclean {

Snapshot survey(Scope scope) {
  scope.ask_activity = true;
  Snapshot snapshot = observe(scope);
  std::set<int> doubted;
  for (const Holder& holder : judge_holders(snapshot)) {
    if (holder.verdict == Verdict::kAbandoned && holder.lacks_word)
      doubted.insert(holder.tree.begin(), holder.tree.end());
  }
  watch_for_work(snapshot, {doubted.begin(), doubted.end()});
  return snapshot;
}

}  // namespace cudaclean
