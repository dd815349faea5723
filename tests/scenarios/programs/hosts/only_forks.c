// only_forks MODE: a program with no CUDA whose children leave at once.
//   sandbox   any System V call kills it
//   unmapped  its environment cannot be read, as when another thread's setenv() has just freed it
//   setenv    another thread adds variables meanwhile
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define KILL_ON(call) \
  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)

static atomic_int variables_left;

static int forbid_system_v(void) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)), KILL_ON(SYS_shmget),
      KILL_ON(SYS_shmat), KILL_ON(SYS_shmctl), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
  const struct sock_fprog program = {sizeof filter / sizeof filter[0], filter};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

static void* grow_environment(void* nothing) {
  for (; variables_left > 0; --variables_left) {
    char name[16];
    sprintf(name, "V%d", variables_left);
    setenv(name, "", 1);
    usleep(20);
  }
  return nothing;
}

static int forks_work(int generations) {
  if (generations == 0) return 1;
  if (fork() == 0) _exit(!forks_work(generations - 1));
  int status = -1;
  wait(&status);
  return status == 0;
}

int main(int count, char** words) {
  if (count < 2 || (strcmp(words[1], "sandbox") == 0 && !forbid_system_v())) return 2;
  if (strcmp(words[1], "unmapped") == 0)
    environ = (char**)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (strcmp(words[1], "setenv") == 0) {
    pthread_t thread = 0;
    variables_left = 2000;
    pthread_create(&thread, NULL, grow_environment, NULL);
  }
  do {
    if (!forks_work(2)) return 1;
  } while (variables_left > 0);
  puts("forked");
}
