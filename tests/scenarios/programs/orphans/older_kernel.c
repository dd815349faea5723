// older_kernel no-pidfd|no-info COMMAND...: runs the command as on a kernel that lacks pidfd_open,
// or only PIDFD_GET_INFO.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define UNLESS_SKIP(value, count) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (value), 0, (count))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, (action))

int main(int count, char** words) {
  enum { kPidfdOpen = 434, kGetInfo = 0xff0b };
  if (count < 3) return 2;
  const int has_pidfd = strcmp(words[1], "no-pidfd") != 0;
  struct sock_filter rules[] = {
      LOAD(nr),
      UNLESS_SKIP(kPidfdOpen, 1),
      RETURN(has_pidfd ? SECCOMP_RET_ALLOW : SECCOMP_RET_ERRNO | ENOSYS),
      UNLESS_SKIP(SYS_ioctl, 4),
      LOAD(args[1]),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0xffff),
      UNLESS_SKIP(kGetInfo, 1),
      RETURN(SECCOMP_RET_ERRNO | ENOTTY),
      RETURN(SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) {
    return 3;
  }
  execvp(words[2], words + 2);
  return 127;
}
