/* Hosts that deny local peers what they would like to use. */
#include "../faults.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* Has a system call fail in every thread, as a container's filter does. */
static void refuse(int call, int error)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	OK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
		   &(struct sock_fprog){COUNT(filter), filter}));
}

TEST(cross_process_copy_is_refused_from_the_start, BOTH)
{
	refuse(SYS_process_vm_readv, EPERM);
	refuse(SYS_process_vm_writev, EPERM);
	exercise(join(.caps = FI_RMA));
	EQUAL(lines_logged("cross-process copy is refused"), ranks);
}

TEST(cross_process_copy_is_refused_midway, RDM)
{
	enum { MESSAGES = 16, LEN = 4 * MIB };
	struct endpoint *e = join(.caps = FI_RMA);
	uint8_t *buffers[MESSAGES];

	for (int i = 0; i < MESSAGES; i++) {
		buffers[i] = rank == SENDER ? pattern(LEN, i) : blank(LEN);
		(rank == SENDER ? post_send : post_receive)(e, buffers[i], LEN, i, FI_COMPLETION);
	}
	for (int i = 0; i < MESSAGES; i++) {
		expect_successes(rank == SENDER ? e->tx : e->rx, 1);
		if (rank == SENDER && i == 0)
			refuse(SYS_process_vm_writev, EPERM);
		if (rank == RECEIVER && i == MESSAGES / 2)
			refuse(SYS_process_vm_readv, ENOSYS);
	}
	for (int i = 0; i < MESSAGES; i++)
		expect_pattern(buffers[i], LEN, i);
	exercise(e);
	CHECK(lines_logged("cross-process copy is refused") >= 1);
	CHECK(lines_logged("cross-process copy is refused") <= ranks);
}

/* Goes on as process 1 of a new namespace. */
static void enter_pid_namespace(void)
{
	OK(unshare(CLONE_NEWPID));
	pid_t child = fork();
	if (child) {
		expect_clean_exit(child);
		_exit(0);
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
}

TEST(peers_have_the_same_pid_in_different_namespaces, BOTH)
{
	enter_pid_namespace();
	exercise(join(.caps = FI_RMA));
}

TEST(only_one_peer_can_see_the_others_process, BOTH)
{
	if (rank == RECEIVER)
		enter_pid_namespace();
	exercise(join(.caps = FI_RMA));
}

TEST(dev_shm_is_tiny_for_one_peer_and_absent_for_the_other, BOTH)
{
	OK(unshare(CLONE_NEWNS));
	OK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	OK(mount("none", rank ? "/dev" : "/dev/shm", "tmpfs", 0, "size=4k"));
	exercise(join(.caps = FI_RMA));
}

TEST(no_memory_is_locked, RDM)
{
	exercise(join(.caps = FI_RMA));
	EQUAL(memory_in_use("VmLck") + memory_in_use("VmPin"), 0);
}

TEST(a_caller_with_no_address_space_for_rings_gets_an_error_and_recovers, RDM)
{
	setenv("FI_WEFT_TIMEOUT", "1s", true);
	struct endpoint *e = join();

	if (rank == SENDER) {
		/* The service thread gets its heap. */
		idle_for(100);
		OK(setrlimit(RLIMIT_AS, &(struct rlimit){memory_in_use("VmSize") + 400 * KIB, RLIM_INFINITY}));
		EQUAL(send_error(e, 8, 1), FI_ENOMEM);
		OK(setrlimit(RLIMIT_AS, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}));
		EQUAL(lines_logged("(os error 12); RLIMIT_AS"), 1);
	}
	meet_asleep();
	pass_pattern(e, MIB, 1);
}
