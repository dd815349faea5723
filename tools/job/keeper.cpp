#include "job/keeper.h"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>

#include "event.h"
#include "holders/diagnosis.h"
#include "job/endings.h"
#include "job/passed_signals.h"
#include "job/sweep.h"
#include "job/unseen_processes.h"
#include "observe/processes.h"
#include "render/text.h"
#include "units.h"

namespace cudaclean {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr milliseconds kTick(100);
// Helpers such as Python's resource tracker leave by themselves just after the command.
constexpr milliseconds kTimeToFollow(500);
constexpr seconds kQuickSuccession(1);
constexpr int kInterruptsToEnd = 3;

[[noreturn]] void become_command(const JobRequest& request, const JobSignals& signals,
                                 const Channel& keeper) {
  prctl(PR_SET_PDEATHSIG, SIGTERM);  // in case the keeper is killed along with the supervisor
  if (!keeper.receive<bool>()) _exit(1);
  for (const auto& [name, value] : request.environment) setenv(name.c_str(), value.c_str(), 1);
  std::vector<std::string> words = request.command;
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  signals.restore();
  execvp(arguments[0], arguments.data());
  keeper.send<int>(errno);
  _exit(1);
}

// Whoever reads the job's output, or waits for a lock that it inherited, must not wait for us.
void let_go_of_files() {
  const int null = Descriptor::open("/dev/null", O_RDWR).release();
  const Descriptor listing = Descriptor::open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
  for_each_entry(listing, [&](const char* name) {
    if (const int number = leading_number<int>(name); number != listing.get()) dup2(null, number);
  });
}

// gVisor can deadlock as a whole in setsid() if the caller has a child in its own process group. So
// there we first move to a group that is made for the purpose.
void leave_the_session() {
  if (const int leader = proc_is_partial() ? fork() : -1; leader == 0) {
    _exit(setpgid(0, 0));
  } else if (leader > 0) {
    siginfo_t ended{};
    waitid(P_PID, static_cast<id_t>(leader), &ended, WEXITED | WNOWAIT);
    setpgid(0, leader);
    waitpid(leader, nullptr, 0);
  }
  setsid();
}

// A sender that is gone may have been the job's, as `kill 0` in a script that has ended since.
bool may_be_of_job(int sender) {
  for (int pid = sender; pid > 1;) {
    const auto stat = read_stat(pid);
    if (!stat || stat->parent == getpid()) return true;
    pid = stat->parent;
  }
  return false;
}

// The shim's setting is the user's word too, but sets no deadline after a signal.
std::optional<std::chrono::nanoseconds> grace_of(const JobRequest& request) {
  return request.grace ? request.grace
                       : parse_time(request.variable("CUDACLEAN_GRACE").value_or(""));
}

class Keeper {
 public:
  Keeper(const JobRequest& request, Channel supervisor)
      : request_(request),
        grace_(grace_of(request)),
        supervisor_(std::move(supervisor)),
        endings_(own_ledger_folder(), request.tag) {}

  void keep(const JobSignals& signals) {
    start(signals);
    std::stop_source watch;
    if (!request_.unseen_file.empty())
      watch_for_unseen_processes(request_.unseen_file, watch.get_token());
    if (news_.start_error == 0) watch_command();
    if (!command_lives() || status_if_dying()) let_the_rest_follow();
    watch.request_stop();
    const std::vector<Survivor> survivors = end_the_rest();
    if (command_lives()) news_.wait_status = status_if_dying();
    collect_children();  // it may have ended since
    endings_.look();
    report(survivors);
    if (news_.keeper_stays) watch_for_late_holders();
  }

 private:
  bool command_lives() const { return !news_.wait_status; }
  // A parent hears of an exit only after the last close, for which the driver may take for ever.
  std::optional<int> status_if_dying() const {
    const auto stat = can_see_processes() ? read_stat(command_) : std::nullopt;
    return stat && is_dying(*stat) ? std::optional(stat->exit_code) : std::nullopt;
  }
  bool supervised() const { return supervisor_.get() >= 0; }

  // The command stays in the supervisor's process group, and so has the terminal, Ctrl-Z and its
  // place in a pipeline just as it would without us. It starts once we have left that group.
  void start(const JobSignals& signals) {
    auto [ours, theirs] = Channel::make();
    command_ = fork();
    if (command_ < 0) throw std::system_error(errno, std::generic_category(), "cannot fork");
    if (command_ == 0) {
      ours = Channel();
      become_command(request_, signals, theirs);
    }
    theirs = Channel();
    leave_the_session();
    ours.send(true);
    news_.start_error = ours.receive<int>().value_or(0);
    if (news_.start_error != 0) waitpid(command_, &news_.wait_status.emplace(), 0);
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    child_ended_ = Descriptor(signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK));
  }

  // Returns whether any process of the job is left.
  bool collect_children() {
    int status = 0;
    int child = 0;
    while ((child = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
      if (child == command_ && command_lives()) news_.wait_status = status;
      endings_.note(child, status);
    }
    return child == 0;
  }

  void wait_for_news(milliseconds longest = kTick) {
    pollfd sources[] = {{supervisor_.get(), POLLIN, 0}, {child_ended_.get(), POLLIN, 0}};
    poll(sources, 2, static_cast<int>(longest.count()));
    for (signalfd_siginfo info{}; read(child_ended_.get(), &info, sizeof info) > 0;) continue;
    collect_children();
    endings_.look();
    if (sources[0].revents == 0) return;
    if (const auto signal = supervisor_.receive<SignalNews>()) {
      take(*signal);
    } else {
      supervisor_ = Channel();
    }
  }

  void take(const SignalNews& signal) {
    const bool from_job = signal.to_group && may_be_of_job(signal.sender);
    const bool has_it = signal.to_group && getpgid(command_) == group_;
    if (signal.to_group) passed_.note(signal.number, -group_);
    if (command_lives() && !has_it && kill(command_, signal.number) == 0)
      passed_.note(signal.number, command_);
    // HUP may ask for a reload or be ignored, and QUIT for a dump of the stacks.
    if (from_job || (signal.number != SIGTERM && signal.number != SIGINT)) return;
    wait_is_cancelled_ = awaits_memory_;
    if (signal.typed) {
      // One key press may be meant for a debugger or a prompt.
      interrupts_ = succession_.passed() ? 1 : interrupts_ + 1;
      succession_ = Deadline(kQuickSuccession);
      if (interrupts_ < kInterruptsToEnd) return;
      interrupts_ = 0;
      urgency_ = urgency_ == Urgency::kNone ? Urgency::kSoon : Urgency::kAtOnce;
      if (urgency_ == Urgency::kSoon) tell("ending the job. Three more Ctrl-Cs kill it at once");
    } else if (request_.grace && !deadline_) {
      deadline_.emplace(*request_.grace);
    }
    if (news_.interrupted_by == 0) news_.interrupted_by = signal.number;
  }

  // Returns when the command is over, or has to be ended. Whoever sends a signal owns its deadline,
  // so there is none but the user's.
  void watch_command() {
    const auto limit = request_.timeout.value_or(seconds(0));
    const Deadline timeout(limit);
    Deadline next_look(seconds(1));
    for (wait_for_news(); command_lives(); wait_for_news()) {
      if (next_look.passed()) {
        if (status_if_dying()) return;
        next_look = Deadline(seconds(1));
      }
      if (!supervised()) return tell("the job's supervisor was killed; ending the job");
      if (deadline_ && deadline_->passed()) {
        tell("the job was told to stop and has not; ending it. To give it longer, change --grace");
      } else if (limit > seconds(0) && timeout.passed()) {
        news_.timed_out = true;
        tell(fmt::format("timed out after {}; ending the job", format_time(limit)));
      } else if (urgency_ == Urgency::kNone) {
        continue;
      }
      doomed_group_ = getpgid(command_);
      return;
    }
  }

  void let_the_rest_follow() {
    for (const Deadline brief(kTimeToFollow); collect_children() && !brief.passed();)
      wait_for_news();
  }

  SweepRequest sweep_request() {
    SweepRequest sweep{request_.tag, command_lives() ? command_ : 0, doomed_group_, {grace_}};
    sweep.options.amend = [this](const Process& process, Condition& condition) {
      passed_.amend(process, condition);
      condition.past_deadline = doomed_group_ != 0 && condition.since_other_signal;
    };
    sweep.options.pause = [this] {
      wait_for_news(kBetweenSteps);
      return urgency_;
    };
    sweep.release_wait = request_.release_wait.value_or(kUsualReleaseWait);
    // Nothing is lost by not waiting for memory, so one signal during that wait is enough.
    sweep.stops_waiting = [this] {
      awaits_memory_ = true;
      wait_for_news({});
      return wait_is_cancelled_;
    };
    return sweep;
  }

  std::vector<Survivor> end_the_rest() {
    const bool any_left = collect_children();
    if (!can_see_processes()) {
      if (!any_left) return {};
      tell("/proc is not this PID namespace's, so only the command itself can be ended");
      end_command_unseen();
      return {};
    }
    SweepRequest sweep = sweep_request();
    sweep.any_left = any_left;
    std::vector<Survivor> survivors = sweep_job(sweep);
    news_.keeper_stays = collect_children();
    return survivors;
  }

  // It is our child and not yet collected, so its PID is still its own. Its handler is its own too.
  void end_command_unseen() {
    Process command;
    command.stat = {.pid = command_, .group = getpgid(command_)};
    Condition condition{.handler = TermHandler::kOwn};
    sweep_request().options.amend(command, condition);
    const Treatment treatment =
        treatment_of(condition, urgency_ == Urgency::kNone ? grace_ : kTimeToLeave);
    if (command_lives() && treatment.sends_term) kill(command_, SIGTERM);
    for (const Deadline wait(treatment.wait);
         command_lives() && !wait.passed() && urgency_ != Urgency::kAtOnce;)
      wait_for_news();
    if (command_lives()) kill(command_, SIGKILL);
    for (const Deadline dying(seconds(5)); command_lives() && !dying.passed();) wait_for_news();
  }

  void report(const std::vector<Survivor>& survivors) {
    news_.survivors = survivors.size();
    if (!supervisor_.send(news_)) {
      JobResult result;
      result.wait_status = news_.wait_status;
      result.survivors = survivors;
      return tell_result(request_, result);
    }
    for (const Survivor& survivor : survivors) {
      SurvivorNews news{survivor.pid, survivor.is_command, survivor.held_gpu, survivor.outcome};
      survivor.command.copy(news.command, sizeof news.command - 1);
      survivor.protection.copy(news.protection, sizeof news.protection - 1);
      supervisor_.send(news);
    }
  }

  void watch_for_late_holders() {
    supervisor_ = Channel();
    child_ended_ = Descriptor();
    let_go_of_files();
    doomed_group_ = 0;
    urgency_ = Urgency::kNone;
    for (const Deadline watch(kWatchForLateHolders); collect_children() && !watch.passed();) {
      SweepRequest sweep = sweep_request();
      sweep.command = 0;
      sweep.stops_waiting = [] { return true; };  // no one waits for us any more
      if (has_holder()) sweep_job(sweep);
      sleep_for(seconds(1));
    }
    // If the command was spared, our own end would send it a signal.
    while (command_lives() && collect_children()) sleep_for(seconds(1));
  }

  const JobRequest& request_;
  std::optional<std::chrono::nanoseconds> grace_;
  Channel supervisor_;
  JobEndings endings_;
  Descriptor child_ended_;
  int group_ = getpgrp();  // the supervisor's
  int command_ = 0;
  EndNews news_;
  PassedSignals passed_;
  std::optional<Deadline> deadline_;  // by --grace, once a signal has come
  Urgency urgency_ = Urgency::kNone;  // each three quick Ctrl-Cs raise it
  int doomed_group_ = 0;              // the command's, once the user's time is up
  Deadline succession_{{}};
  int interrupts_ = 0;
  bool awaits_memory_ = false;
  bool wait_is_cancelled_ = false;
};

}  // namespace

void keep_job(const JobRequest& request, const JobSignals& signals, Channel supervisor) {
  prctl(PR_SET_NAME, kKeeperName);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  try {
    Keeper(request, std::move(supervisor)).keep(signals);
  } catch (const std::exception& error) {
    tell(error.what());
  }
  _exit(0);
}

}  // namespace cudaclean
