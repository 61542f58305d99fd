/*
 * Ranks as processes on Windows: each is the runner's own command line, started again. The
 * program has a fixed address, so the board's pointers hold in all of them.
 */
#include "../internal.h"

#include <fcntl.h>
#include <io.h>
#include <tlhelp32.h>

/* Names a library that each rank loads first, and at its end asks whether it can be unloaded. */
#define PRELOAD_VARIABLE "CONFORMANCE_PRELOAD"

enum { KILLED = 137 };

LONG WINAPI NtSuspendProcess(HANDLE process);
LONG WINAPI NtResumeProcess(HANDLE process);

static SECURITY_ATTRIBUTES inherited = {sizeof(inherited), NULL, TRUE};
static HANDLE board_mapping, processes[MAX_RANKS];
static HMODULE preloaded;

static void map_board(void)
{
	if (!(board = MapViewOfFile(board_mapping, FILE_MAP_WRITE, 0, 0, 0)))
		errx(2, "cannot map the board: error %lu", GetLastError());
}

void prepare_runner(void)
{
	const char *role = getenv(RANK_VARIABLE), *preload = getenv(PRELOAD_VARIABLE);

	WSAStartup(MAKEWORD(2, 2), &(WSADATA){0});
	SetErrorMode(SEM_NOGPFAULTERRORBOX);
	if (!role)
		return;
	/* A runner on Windows passes a handle, and one on Linux a path. */
	bool is_guest = sscanf(role, "%d #%p", &rank, &board_mapping) != 2;
	if (is_guest) {
		HANDLE file = CreateFileA(strchr(role, ' ') + 1, GENERIC_READ | GENERIC_WRITE,
					  FILE_SHARE_READ | FILE_SHARE_WRITE, NULL, OPEN_EXISTING, 0, NULL);
		board_mapping = CreateFileMappingA(file, NULL, PAGE_READWRITE, 0, 0, NULL);
	}
	if (preload && !(preloaded = LoadLibraryA(preload)))
		errx(2, "cannot load %s: error %lu", preload, GetLastError());
	map_board();
	/* A rank on Linux starts a guest again to have it killed from this side; see end_poll. */
	if (board->rank[rank].killed) {
		signal_rank(rank, SIGKILL);
		exit(0);
	}
	board->rank[rank].windows_pid = GetCurrentProcessId();
	run_rank();
}

bool is_all_linux(void)
{
	return false;
}

FILE *begin_test(void)
{
	char folder[MAX_PATH], path[MAX_PATH];

	board_mapping = CreateFileMappingA(INVALID_HANDLE_VALUE, &inherited, PAGE_READWRITE, 0,
					   sizeof(*board), NULL);
	map_board();
	GetTempPathA(sizeof(folder), folder);
	GetTempFileNameA(folder, "log", 0, path);
	HANDLE file = CreateFileA(path, GENERIC_READ | FILE_APPEND_DATA, 0, &inherited, CREATE_ALWAYS,
				  FILE_FLAG_DELETE_ON_CLOSE, NULL);
	FILE *log = fdopen(_open_osfhandle((intptr_t)file, O_APPEND), "a+b");

	if (!log)
		errx(2, "cannot make %s", path);
	return log;
}

void end_test(void)
{
	UnmapViewOfFile(board);
	CloseHandle(board_mapping);
}

void start_rank(FILE *log)
{
	HANDLE output = (HANDLE)_get_osfhandle(fileno(log));
	STARTUPINFOA start = {sizeof(start), .dwFlags = STARTF_USESTDHANDLES, .hStdOutput = output,
			      .hStdError = output};
	PROCESS_INFORMATION started;
	char role[64];

	snprintf(role, sizeof(role), "%d #%p", rank, board_mapping);
	setenv(RANK_VARIABLE, role, true);
	if (!CreateProcessA(NULL, GetCommandLineA(), NULL, NULL, TRUE, DETACHED_PROCESS, NULL, NULL,
			    &start, &started))
		errx(2, "cannot start a rank: error %lu", GetLastError());
	CloseHandle(started.hThread);
	processes[rank] = started.hProcess;
}

static DWORD collect(int other)
{
	DWORD status;

	WaitForSingleObject(processes[other], INFINITE);
	GetExitCodeProcess(processes[other], &status);
	CloseHandle(processes[other]);
	processes[other] = NULL;
	return status;
}

struct ending next_ending(void)
{
	static char cause[32];
	HANDLE living[MAX_RANKS] = {0};
	int rank_of[MAX_RANKS];
	DWORD count = 0;

	for (int r = 0; r < ranks; r++)
		if (processes[r])
			rank_of[count] = r, living[count++] = processes[r];
	DWORD index = WaitForMultipleObjects(count, living, FALSE, 100);
	if (index >= count)
		return (struct ending){-1};

	int ended = rank_of[index];
	DWORD status = collect(ended);
	snprintf(cause, sizeof(cause), "exit status %#lx", status);
	return (struct ending){ended, !status || (board->rank[ended].killed && status == KILLED),
			       status == 1 ? NULL : cause};
}

const char *place_of(int other)
{
	return board->rank[other].place;
}

void discard_rank(int other)
{
	TerminateProcess(processes[other], KILLED);
	collect(other);
}

void end_rank(void)
{
	/* The service thread may be the last to let go of a domain. A leak meets the watchdog. */
	mark("waiting for the preloaded library's objects to be released");
	while (preloaded && (HRESULT)GetProcAddress(preloaded, "DllCanUnloadNow")() != S_OK)
		Sleep(1);
	exit(0);
}

/* Returns once no thread of the process runs. */
static void freeze(HANDLE process)
{
	HANDLE threads = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
	THREADENTRY32 entry = {sizeof(entry)};

	for (BOOL more = Thread32First(threads, &entry); more; more = Thread32Next(threads, &entry)) {
		if (entry.th32OwnerProcessID != GetProcessId(process))
			continue;
		HANDLE thread = OpenThread(THREAD_ALL_ACCESS, FALSE, entry.th32ThreadID);
		SuspendThread(thread);
		GetThreadContext(thread, &(CONTEXT){.ContextFlags = CONTEXT_CONTROL});
		CloseHandle(thread);
	}
	CloseHandle(threads);
}

void copy_handles(HANDLE process, void (*take)(HANDLE))
{
	enum { STEP = 4, LAST = 1024 * STEP };
	HANDLE copy;

	for (uintptr_t value = STEP; value <= LAST; value += STEP)
		if (DuplicateHandle(process, (HANDLE)value, GetCurrentProcess(), &copy, 0, FALSE,
				    DUPLICATE_SAME_ACCESS))
			take(copy);
}

/*
 * Wine 8 answers a WSAPoll with a handle, and holds the sockets until that has been waited for. If
 * the caller is killed first they stay connected for ever, and no TCP peer can tell that it died.
 */
static void end_poll(HANDLE handle)
{
	WaitForSingleObject(handle, 0);
	CloseHandle(handle);
}

void signal_rank(int other, int signal)
{
	HANDLE process = OpenProcess(PROCESS_ALL_ACCESS, FALSE, board->rank[other].windows_pid);

	CHECK(process);
	if (signal == SIGKILL) {
		board->rank[other].killed = true;
		freeze(process);
		copy_handles(process, end_poll);
		CHECK(TerminateProcess(process, KILLED));
	} else {
		OK(signal == SIGSTOP ? NtSuspendProcess(process) : NtResumeProcess(process));
	}
	CloseHandle(process);
}

uint8_t *map_tiles(size_t tile, size_t tiles)
{
	HANDLE shared = CreateFileMappingA(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE, 0, tile, NULL);
	/* Found from the top down, where nothing else looks before the tiles are there. */
	uint8_t *start = VirtualAlloc(NULL, tile * tiles, MEM_RESERVE | MEM_TOP_DOWN, PAGE_NOACCESS);

	CHECK(shared && start && VirtualFree(start, 0, MEM_RELEASE));
	for (size_t i = 0; i < tiles; i++) {
		uint8_t *at = start + i * tile;
		CHECK(i % (tiles - 1) ? MapViewOfFileEx(shared, FILE_MAP_WRITE, 0, 0, tile, at) :
					VirtualAlloc(at, tile, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE));
	}
	return start;
}

clock_t cpu_clock(void)
{
	enum { TICKS_PER_SECOND = 10 * 1000 * 1000 };
	union {
		FILETIME time;
		uint64_t ticks;
	} kernel, user, ignored;

	GetProcessTimes(GetCurrentProcess(), &ignored.time, &ignored.time, &kernel.time, &user.time);
	return (kernel.ticks + user.ticks) / (TICKS_PER_SECOND / CLOCKS_PER_SEC);
}
