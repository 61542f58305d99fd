/* What the suite takes from POSIX and MinGW lacks. Included before everything else. */
#pragma once

#define WIN32_LEAN_AND_MEAN
#define NOGDI
#define MSG WINDOW_MESSAGE
#include <winsock2.h>
#include <ws2tcpip.h>
#undef MSG

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../../../../src/base/errno/windows.h"

struct iovec {
	void *iov_base;
	size_t iov_len;
};

enum { SIGKILL = 100, SIGSTOP, SIGCONT };

#define errx(status, ...) (fprintf(stderr, __VA_ARGS__), fputc('\n', stderr), exit(status))
#define err(...) errx(__VA_ARGS__)
#define setenv(name, value, overwrite) SetEnvironmentVariableA(name, value)
#define explicit_bzero(bytes, len) SecureZeroMemory(bytes, len)
#define poll WSAPoll
#define usleep(microseconds) Sleep(((microseconds) + 999) / 1000)
#define rand_r(seed) ((*(seed) = *(seed) * 1103515245 + 12345) >> 8)
#define sched_yield SwitchToThread

/* Gives `take` a copy of each handle that the process has. */
void copy_handles(HANDLE process, void (*take)(HANDLE));

/* MinGW's counts the time on the wall. */
#define clock cpu_clock
clock_t cpu_clock(void);

/* fi_freeinfo frees into the process heap, as the Universal CRT does and MinGW's runtime does not. */
#define malloc(len) HeapAlloc(GetProcessHeap(), 0, len)
#define calloc(count, len) HeapAlloc(GetProcessHeap(), HEAP_ZERO_MEMORY, (count) * (len))
#define free(memory) HeapFree(GetProcessHeap(), 0, memory)
#define strdup(text) strcpy(malloc(strlen(text) + 1), text)
