/* Ranks as processes on Linux: each is forked from the runner. */
#include "internal.h"

#include <err.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* A shell command for this program built for Windows. If it is set, it runs the odd ranks. */
#define GUEST_VARIABLE "CONFORMANCE_GUEST"

static int board_file;
static pid_t pids[MAX_RANKS];
static sigset_t child;

void prepare_runner(void)
{
	struct fi_param *parameters;
	int count;

	/* libfabric's start-up takes longer than most tests, so the ranks inherit it. */
	if (!fi_getparams(&parameters, &count))
		fi_freeparams(parameters);
	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child, NULL);
}

FILE *begin_test(void)
{
	FILE *log = fdopen(memfd_create("log", 0), "a+");

	board_file = memfd_create("board", MFD_CLOEXEC);
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED, board_file, 0);
	if (!log || board == MAP_FAILED || ftruncate(board_file, sizeof(*board)))
		err(2, "preparing a test");
	return log;
}

void end_test(void)
{
	munmap(board, sizeof(*board));
	close(board_file);
}

static bool is_guest(int other)
{
	return other % 2 && getenv(GUEST_VARIABLE);
}

bool is_all_linux(void)
{
	return !is_guest(1);
}

static _Noreturn void run_guest(void)
{
	char role[64];

	snprintf(role, sizeof(role), "%d Z:/proc/%d/fd/%d", rank, getppid(), board_file);
	setenv(RANK_VARIABLE, role, true);
	execlp("sh", "sh", "-c", "eval exec \"$" GUEST_VARIABLE "\"", NULL);
	err(2, "sh");
}

const char *place_of(int other)
{
	return is_guest(other) ? "some place under Wine" : board->rank[other].place;
}

void start_rank(FILE *log)
{
	sigset_t none;

	pids[rank] = fork();
	if (pids[rank] < 0)
		err(2, "fork");
	if (pids[rank])
		return;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	dup2(fileno(log), STDOUT_FILENO);
	dup2(fileno(log), STDERR_FILENO);
	board->rank[rank].pid = getpid();
	if (is_guest(rank))
		run_guest();
	run_rank();
}

struct ending next_ending(void)
{
	int status;
	pid_t pid = waitpid(-1, &status, WNOHANG);

	for (int r = 0; r < ranks && pid > 0; r++) {
		if (pids[r] == pid) {
			bool was_killed =
				board->rank[r].killed && (is_guest(r) || WTERMSIG(status) == SIGKILL);
			return (struct ending){r, !status || was_killed,
					       WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : NULL};
		}
	}
	sigtimedwait(&child, NULL, &(struct timespec){.tv_nsec = 100 * 1000 * 1000});
	return (struct ending){-1};
}

void discard_rank(int other)
{
	kill(pids[other], SIGKILL);
	waitpid(pids[other], NULL, 0);
}

void end_rank(void)
{
	exit(0);
}

static void kill_guest(int other)
{
	int status;
	pid_t killer = fork();

	if (!killer) {
		rank = other;
		run_guest();
	}
	CHECK(killer > 0 && waitpid(killer, &status, 0) == killer && !status);
}

void signal_rank(int other, int signal)
{
	CHECK(board->rank[other].pid > 0);
	if (signal == SIGKILL)
		board->rank[other].killed = true;
	if (signal == SIGKILL && is_guest(other))
		kill_guest(other);
	else
		OK(kill(board->rank[other].pid, signal));
}

uint8_t *map_tiles(size_t tile, size_t tiles)
{
	int access = PROT_READ | PROT_WRITE, file = memfd_create("tile", 0);
	int private = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
	uint8_t *start = mmap(NULL, tile * tiles, access, private, -1, 0);

	CHECK(start != MAP_FAILED);
	OK(ftruncate(file, tile));
	for (size_t i = 1; i < tiles - 1; i++)
		CHECK(mmap(start + i * tile, tile, access, MAP_SHARED | MAP_FIXED, file, 0) !=
		      MAP_FAILED);
	return start;
}
